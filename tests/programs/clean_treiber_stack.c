// kind: clean
// A bicycle dock as a Treiber stack with a tagged head. A pop may read a link that is being rewritten;
// its swap then fails.
#include "rig.h"

enum { BICYCLES = MOST_LANES + 1 };

static struct {
    uint32_t below;
    long trips;
} bicycles[BICYCLES];
static uint64_t head; // a count of changes, then the top bicycle in the low half

static bool swing(uint64_t *seen, uint32_t bicycle) {
    uint64_t next = ((*seen >> 32) + 1) << 32 | bicycle;
    return __atomic_compare_exchange_n(&head, seen, next, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
}

static void dock(uint32_t bicycle) {
    uint64_t seen = __atomic_load_n(&head, __ATOMIC_RELAXED);
    do
        __atomic_store_n(&bicycles[bicycle].below, (uint32_t)seen, __ATOMIC_RELAXED);
    while (!swing(&seen, bicycle));
}

// There are more bicycles than riders, so the dock is never empty.
static uint32_t hire(void) {
    uint64_t seen = __atomic_load_n(&head, __ATOMIC_ACQUIRE);
    while (!swing(&seen, __atomic_load_n(&bicycles[(uint32_t)seen].below, __ATOMIC_RELAXED)))
        continue;
    return (uint32_t)seen;
}

static void ride(struct lane *lane) {
    while (next_op(lane)) {
        uint32_t bicycle = hire();
        process_blocks(lane, 5);
        bicycles[bicycle].trips++;
        dock(bicycle);
        process_blocks(lane, 5);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    for (int i = 0; i < BICYCLES; i++)
        dock(i);
    rig_run(ride, ride);
    long trips = 0;
    for (int i = 0; i < BICYCLES; i++)
        trips += bicycles[i].trips;
    return rig_finish(rig_total.ops - trips);
}
