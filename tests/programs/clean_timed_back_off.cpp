// kind: clean
// Transactions lock two rows in either order, the second with a timeout of 1.5 s or more. They do form cycles, which
// end when one side gives up.
#include <chrono>
#include <mutex>

#include "rig.h"

static struct Row {
    std::timed_mutex mutex;
    long updates = 0;
} rows[2];

static bool commit(lane *lane, Row &first, Row &second) {
    std::lock_guard held(first.mutex);
    process_blocks(lane, 2);
    std::unique_lock wanted(second.mutex, std::chrono::milliseconds(1500 + 100 * lane->index));
    if (wanted) {
        first.updates++;
        second.updates++;
    }
    return wanted.owns_lock();
}

static void transact(lane *lane) {
    int side = lane->index % 2;
    while (live()) {
        process_blocks(lane, 40);
        if (commit(lane, rows[side], rows[!side]))
            lane->tally.ops++;
        else
            pause_us(50000);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(transact, transact);
    return rig_finish(rig_total.ops - rows[0].updates);
}
