// kind: clean
// Each polling station increments its own plain counter with a relaxed load and store, and a reporter sums them.
#include "rig.h"

static struct {
    _Alignas(64) long ballots;
} stations[MOST_LANES];

static long turnout(void) {
    long sum = 0;
    for (int i = 0; i < lane_count; i++)
        sum += __atomic_load_n(&stations[i].ballots, __ATOMIC_RELAXED);
    return sum;
}

static void announce(struct lane *lane) {
    for (long before = 0; live(); pause_us(200)) {
        long now = turnout();
        expect(lane, now >= before);
        before = now;
    }
}

static void count(struct lane *lane) {
    long *ballots = &stations[lane->index].ballots;
    while (next_op(lane)) {
        process_blocks(lane, 8);
        long counted = *ballots + 1;
        __atomic_store_n(ballots, counted, __ATOMIC_RELAXED);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(announce, count);
    return rig_finish(rig_total.ops - turnout());
}
