// kind: deadlock
// A poller is restarted with its mutex held: it joins the old thread, which needs that mutex to learn that it must end.
#include <mutex>
#include <thread>

#include "rig.h"

class Poller {
public:
    void restart() {
        std::lock_guard hold(mutex_); // BUG
        if (thread_.joinable()) {
            stopping_ = true;
            thread_.join(); // BUG
        }
        stopping_ = false;
        thread_ = std::thread(&Poller::poll, this);
    }

private:
    void poll() {
        for (;;) {
            pause_us(1000);
            std::lock_guard hold(mutex_); // BUG
            if (stopping_)
                return;
        }
    }

    std::mutex mutex_;
    std::thread thread_;
    bool stopping_ = false;
};

static Poller *poller;

static void serve(lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 50);
        pause_us(200);
        if (lane->index == 0 && warmed_up())
            poller->restart();
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    poller = new Poller;
    poller->restart();
    rig_run_hanging(serve, serve);
    return rig_finish(0);
}
