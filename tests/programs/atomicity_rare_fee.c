// kind: atomicity
// A wallet is topped up correctly all day. One operation in 500 also charges a fee, which reads the credit in one
// critical section and stores what is left in another. It fails only rarely.
#include "rig.h"

static struct {
    pthread_mutex_t lock;
    long credit, fees;
} wallet = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void top_up(void) {
    pthread_mutex_lock(&wallet.lock);
    wallet.credit++; // BUG
    pthread_mutex_unlock(&wallet.lock);
}

static void charge_fee(struct lane *lane) {
    pthread_mutex_lock(&wallet.lock);
    long credit = wallet.credit; // BUG
    pthread_mutex_unlock(&wallet.lock);
    long fee = 1 + process_blocks(lane, 1) % 2;
    pthread_mutex_lock(&wallet.lock);
    wallet.credit = credit - fee; // BUG
    wallet.fees += fee;
    pthread_mutex_unlock(&wallet.lock);
}

static void serve(struct lane *lane) {
    while (next_op(lane)) {
        top_up();
        process_blocks(lane, 20);
        if (draw(lane) % 500 == 0)
            charge_fee(lane);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(serve, serve);
    return rig_finish(rig_total.ops - wallet.credit - wallet.fees);
}
