// kind: clean
// Read-copy-update by hand: volatile words and fences. The updater reuses a version once every reader has moved on.
#include "rig.h"

struct version {
    long low, high;
};

static struct version versions[2] = {{0, 1}};
static struct version *volatile current = versions;
static struct {
    _Alignas(64) volatile long passes; // odd inside a read-side section
} readers[MOST_LANES];

static void consult(struct lane *lane) {
    for (long passes = 0; next_op(lane); passes += 2) {
        readers[lane->index].passes = passes + 1;
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        const struct version *version = current;
        expect(lane, version->high == version->low + 1);
        __atomic_thread_fence(__ATOMIC_RELEASE);
        readers[lane->index].passes = passes + 2;
        process_blocks(lane, 5);
    }
}

static void update(struct lane *lane) {
    for (long round = 1; next_op(lane); round++) {
        versions[round % 2] = (struct version){round, round + 1};
        __atomic_thread_fence(__ATOMIC_RELEASE);
        current = &versions[round % 2];
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
        for (int i = 1; i < lane_count; i++)
            for (long seen = readers[i].passes; seen % 2 && readers[i].passes == seen;)
                sched_yield();
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        process_blocks(lane, 50);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(update, consult);
    return rig_finish(0);
}
