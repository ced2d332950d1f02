// Two variables that look alike in a stripped binary. `level` is atomic; `limit` is plain, and so races.
#include "../programs/rig.h"

#include <stdatomic.h>

static _Atomic long level;
static long limit;
static volatile long sink;

static __attribute__((noinline)) long below_limit(long amount) {
    return amount < limit; // BUG
}

static void set(struct lane *lane) {
    for (long n = 0; next_op(lane); n++) {
        process_blocks(lane, 4);
        atomic_store_explicit(&level, n, memory_order_relaxed);
        process_blocks(lane, 4);
        limit = n; // BUG
    }
}

static void look(struct lane *lane) {
    for (long n = 0; next_op(lane); n++) {
        process_blocks(lane, 4);
        sink = atomic_load_explicit(&level, memory_order_relaxed);
        process_blocks(lane, 4);
        sink = below_limit(n);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(set, look);
    return rig_finish(0);
}
