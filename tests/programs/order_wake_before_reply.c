// kind: order
// A signing service wakes its client before it has stored the signature.
#include "rig.h"

#include <semaphore.h>

static struct desk {
    _Atomic uint32_t document;
    uint32_t signature;
    sem_t signed_off;
} desks[MOST_LANES];

static void sign(struct lane *lane) {
    while (live()) {
        for (struct desk *desk = &desks[1]; desk < &desks[lane_count]; desk++) {
            uint32_t document = __atomic_exchange_n(&desk->document, 0, __ATOMIC_ACQUIRE);
            if (document) {
                process_blocks(lane, 10);
                sem_post(&desk->signed_off);
                process_blocks(lane, 1);
                desk->signature = ~document; // BUG
            }
        }
        sched_yield();
    }
    for (int i = 1; i < lane_count; i++)
        sem_post(&desks[i].signed_off);
}

static void submit(struct lane *lane) {
    struct desk *desk = &desks[lane->index];
    while (next_op(lane)) {
        uint32_t document = process_blocks(lane, 30) | 1;
        desk->document = document;
        sem_wait(&desk->signed_off);
        if (live())
            expect(lane, desk->signature == ~document); // BUG
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    for (int i = 0; i < lane_count; i++)
        sem_init(&desks[i].signed_off, 0, 0);
    rig_run(sign, submit);
    return rig_finish(0);
}
