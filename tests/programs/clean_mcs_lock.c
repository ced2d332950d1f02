// kind: clean
// A crane behind an MCS lock: each waiter spins on a plain word on its own stack, which its predecessor writes.
#include "rig.h"

struct waiter {
    struct waiter *next;
    int waiting;
};

static struct waiter *tail;
static long containers_moved;

static void acquire(struct waiter *self) {
    *self = (struct waiter){NULL, 1};
    struct waiter *ahead = __atomic_exchange_n(&tail, self, __ATOMIC_ACQ_REL);
    if (!ahead)
        return;
    __atomic_store_n(&ahead->next, self, __ATOMIC_RELEASE);
    while (__atomic_load_n(&self->waiting, __ATOMIC_ACQUIRE))
        sched_yield();
}

static void release(struct waiter *self) {
    struct waiter *behind, *last = self;
    if (__atomic_compare_exchange_n(&tail, &last, NULL, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        return;
    while (!(behind = __atomic_load_n(&self->next, __ATOMIC_ACQUIRE)))
        sched_yield();
    __atomic_store_n(&behind->waiting, 0, __ATOMIC_RELEASE);
}

static void unload(struct lane *lane) {
    while (next_op(lane)) {
        struct waiter self;
        process_blocks(lane, 12);
        acquire(&self);
        containers_moved++;
        process_blocks(lane, 2);
        release(&self);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(unload, unload);
    return rig_finish(rig_total.ops - containers_moved);
}
