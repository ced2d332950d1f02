// kind: clean
// A price list that is read in place under a seqlock. A reader tests the discount and reads it again to apply it, and
// throws the result away if a writer was at work meanwhile.
#include "rig.h"

static struct {
    unsigned version;
    long discount, price;
} list = {.price = 1000};

static __attribute__((noipa)) long with_tax(long price) { return price + price / 5; }

static __attribute__((noipa)) long quote(void) {
    if (!list.discount)
        return 1200;
    long taxed = with_tax(list.price);
    return taxed - list.discount;
}

static void revise(struct lane *lane) {
    while (next_op(lane)) {
        long discount = process_blocks(lane, 10) % 2 * 120;
        __atomic_store_n(&list.version, list.version + 1, __ATOMIC_RELAXED);
        __atomic_thread_fence(__ATOMIC_RELEASE);
        list.discount = discount;
        list.price = discount ? 1100 : 1000;
        __atomic_store_n(&list.version, list.version + 1, __ATOMIC_RELEASE);
    }
}

static void sell(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 10);
        unsigned before = __atomic_load_n(&list.version, __ATOMIC_ACQUIRE);
        long price = quote();
        __atomic_thread_fence(__ATOMIC_ACQUIRE);
        if (before % 2 == 0 && __atomic_load_n(&list.version, __ATOMIC_RELAXED) == before)
            expect(lane, price == 1200);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(revise, sell);
    return rig_finish(0);
}
