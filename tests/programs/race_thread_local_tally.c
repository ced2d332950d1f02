// kind: race
// Each worker counts in a thread-local variable, and so takes no lock. A collector adds the counts up and resets them
// through pointers that the workers have registered.
#include "rig.h"

static __thread long served;
static long *_Atomic tallies[MOST_LANES];
static pthread_rwlock_t membership = PTHREAD_RWLOCK_INITIALIZER;
static _Atomic long collected;

static void collect(struct lane *lane) {
    while (live()) {
        pause_us(10000);
        pthread_rwlock_rdlock(&membership);
        for (int i = 0; i < lane_count; i++) {
            long *tally = tallies[i];
            if (tally) {
                collected += *tally; // BUG
                *tally = 0;          // BUG
            }
        }
        pthread_rwlock_unlock(&membership);
    }
}

static void serve(struct lane *lane) {
    tallies[lane->index] = &served;
    while (next_op(lane)) {
        process_blocks(lane, 20);
        served++; // BUG
    }
    pthread_rwlock_wrlock(&membership);
    tallies[lane->index] = NULL;
    collected += served;
    pthread_rwlock_unlock(&membership);
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(collect, serve);
    return rig_finish(rig_total.ops - collected);
}
