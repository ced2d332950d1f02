// kind: race
// A radio link spends a credit under a lock for every frame. One frame in 10,000 is corrupt, and its refund is bare.
#include "rig.h"

static struct {
    pthread_mutex_t lock;
    long credits_spent;
} radio = {PTHREAD_MUTEX_INITIALIZER, 0};
static _Atomic long refunds;

static __attribute__((cold, noinline)) void drop_frame(void) {
    radio.credits_spent--; // BUG
    refunds++;
}

static void transmit(struct lane *lane) {
    while (next_op(lane)) {
        pthread_mutex_lock(&radio.lock);
        radio.credits_spent++; // BUG
        pthread_mutex_unlock(&radio.lock);
        process_blocks(lane, 8);
        if (draw(lane) % 10000 == 0)
            drop_frame();
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(transmit, transmit);
    return rig_finish(rig_total.ops - refunds - radio.credits_spent);
}
