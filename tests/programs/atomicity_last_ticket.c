// kind: atomicity
// A kiosk asks under its lock whether a ticket is left, and tears one off under the lock again. The check fails only
// at the last ticket of a roll, and the write that comes right after that one, a new roll, breaks nothing.
#include "rig.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int tickets;

static __attribute__((noinline)) bool has_ticket(void) {
    pthread_mutex_lock(&lock);
    bool has = tickets > 0; // BUG
    pthread_mutex_unlock(&lock);
    return has;
}

static __attribute__((noinline)) int tear_off(void) {
    pthread_mutex_lock(&lock);
    int left = --tickets; // BUG
    pthread_mutex_unlock(&lock);
    return left;
}

static __attribute__((noinline)) void load_roll(void) {
    pthread_mutex_lock(&lock);
    if (tickets <= 0)
        tickets = 6;
    pthread_mutex_unlock(&lock);
}

static void sell(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 4);
        if (has_ticket())
            expect(lane, tear_off() >= 0);
        else
            load_roll();
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(sell, sell);
    return rig_finish(0);
}
