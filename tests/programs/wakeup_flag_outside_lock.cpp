// kind: lost-wakeup
// An uploader tests an atomic flag under the mutex and then waits. The encoder sets the flag and notifies without the
// mutex, so the notification can fall between the test and the wait. The encoder then idles until the flag is cleared.
#include <atomic>
#include <condition_variable>
#include <mutex>

#include "rig.h"

struct Handover {
    std::mutex mutex;
    std::condition_variable changed;
    std::atomic<bool> encoded{false};
};

static Handover *handover;

static void upload(lane *lane) {
    while (next_op(lane)) {
        std::unique_lock hold(handover->mutex);
        while (!handover->encoded) {
            if (warmed_up())
                pause_us(20000); // reports its progress
            handover->changed.wait(hold); // BUG
        }
        process_blocks(lane, 20);
        handover->encoded = false;
    }
}

static void encode(lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 40);
        pause_us(2000);
        if (lane->index == 1 && !handover->encoded) {
            handover->encoded = true;       // BUG
            handover->changed.notify_one(); // BUG
        }
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    handover = new Handover;
    rig_run_hanging(upload, encode);
    return rig_finish(0);
}
