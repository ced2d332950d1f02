// kind: atomicity
// A journal reserves space with `end = end + size` on a std::atomic: two sequentially consistent operations, not one.
#include <atomic>

#include "rig.h"

struct Journal {
    std::atomic<long> end{0};

    void reserve(long size) {
        end = end + size; // BUG
    }
};

static Journal *journal;
static long reserved[MOST_LANES];

static void append(lane *lane) {
    long mine = 0;
    while (next_op(lane)) {
        long size = 1 + process_blocks(lane, 10) % 4;
        journal->reserve(size);
        mine += size;
    }
    reserved[lane->index] = mine;
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    journal = new Journal;
    rig_run(append, append);
    long overlap = -journal->end;
    for (long each : reserved)
        overlap += each;
    return rig_finish(overlap);
}
