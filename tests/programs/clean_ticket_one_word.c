// kind: clean
// A weighbridge behind a ticket lock packed in one word. Arrivals add to the whole word while the owner
// increments its low half with an ordinary store, so both write the same bytes.
#include "rig.h"

static union {
    uint32_t word;
    struct {
        uint16_t serving, next;
    } half;
} queue;
static long lorries_weighed;

static void weigh(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 15);
        uint16_t ticket = __atomic_fetch_add(&queue.word, 1 << 16, __ATOMIC_ACQUIRE) >> 16;
        while (__atomic_load_n(&queue.half.serving, __ATOMIC_ACQUIRE) != ticket)
            sched_yield();
        lorries_weighed++;
        uint16_t next = __atomic_load_n(&queue.half.serving, __ATOMIC_RELAXED) + 1;
        __atomic_store_n(&queue.half.serving, next, __ATOMIC_RELEASE);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(weigh, weigh);
    return rig_finish(rig_total.ops - lorries_weighed);
}
