// kind: clean
// A supervisor holds its own mutex and waits once, with no timeout, for the last worker to leave. That takes the whole
// run. A signal for the start, which nobody waited for, went to the same condition.
#include <condition_variable>
#include <mutex>

#include "rig.h"

static std::mutex supervisor_mutex, state_mutex;
static std::condition_variable state_changed;
static int departed;

static void supervise(lane *) {
    std::lock_guard sole_supervisor(supervisor_mutex);
    pause_us(300000);
    std::unique_lock hold(state_mutex);
    state_changed.wait(hold, [] { return departed == lane_count - 1; });
}

static void work(lane *lane) {
    state_changed.notify_all();
    while (next_op(lane)) {
        process_blocks(lane, 50);
        pause_us(100);
    }
    std::lock_guard hold(state_mutex);
    departed++;
    state_changed.notify_all();
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(supervise, work);
    return rig_finish(0);
}
