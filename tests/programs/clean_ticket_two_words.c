// kind: clean
// A box office behind a ticket lock of two plain words. The release is a load, an add and an ordinary store.
#include "rig.h"

static unsigned next_ticket, serving;
static long seats_sold;

static void lock(void) {
    unsigned ticket = __atomic_fetch_add(&next_ticket, 1, __ATOMIC_RELAXED);
    while (__atomic_load_n(&serving, __ATOMIC_ACQUIRE) != ticket)
        sched_yield();
}

static void unlock(void) {
    unsigned next = serving + 1;
    __atomic_store_n(&serving, next, __ATOMIC_RELEASE);
}

static void sell(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 15);
        lock();
        seats_sold++;
        unlock();
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(sell, sell);
    return rig_finish(rig_total.ops - seats_sold);
}
