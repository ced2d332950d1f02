// kind: lock-order
// A pool logs with its mutex held, and the logger's rotation asks the pool for its size with the logger's held. The
// pool logs in even tenths of a second; rotation comes in the middle of the odd ones.
#include <mutex>
#include <string>

#include "rig.h"

static std::mutex pool_mutex, log_mutex;
static long connections;
static std::string last_line;

[[gnu::noinline]] static void log_line(const char *text) {
    std::lock_guard hold(log_mutex); // BUG
    last_line = text;
}

[[gnu::noinline]] static long pool_size() {
    std::lock_guard hold(pool_mutex); // BUG
    return connections;
}

[[gnu::noinline]] static void grow_pool() {
    std::lock_guard hold(pool_mutex); // BUG
    connections++;
    log_line("opened a connection");
}

[[gnu::noinline]] static void rotate_log() {
    std::lock_guard hold(log_mutex); // BUG
    last_line = "connections: " + std::to_string(pool_size());
}

static void serve(lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 60);
        long ms = static_cast<long>(clock_seconds() * 1000) % 200;
        if (lane->index > 0 && ms < 60)
            grow_pool();
        else if (lane->index == 0 && ms >= 130 && ms < 150)
            rotate_log();
        pause_us(100);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run_hanging(serve, serve);
    return rig_finish(0);
}
