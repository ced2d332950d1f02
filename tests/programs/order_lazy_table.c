// kind: order
// A decoder builds its table on first use. The builder marks the table as built before it fills it, so the others use
// it empty. Every few milliseconds the lanes meet and start a new stream with a new table.
#include "rig.h"

static struct {
    _Atomic bool built;
    uint32_t longest_code;
} table;
static pthread_barrier_t between_streams;
static bool more_streams = true;

static uint32_t longest_code(struct lane *lane) {
    if (!__atomic_exchange_n(&table.built, true, __ATOMIC_ACQ_REL)) // BUG
        table.longest_code = 1 + process_blocks(lane, 100) % 15;    // BUG
    return table.longest_code;                                      // BUG
}

static void decode(struct lane *lane) {
    while (more_streams) {
        for (int frame = 0; frame < 20 && next_op(lane); frame++) {
            process_blocks(lane, 20);
            expect(lane, longest_code(lane) != 0);
        }
        if (pthread_barrier_wait(&between_streams) == PTHREAD_BARRIER_SERIAL_THREAD) {
            table.built = false;
            table.longest_code = 0;
            more_streams = live();
        }
        pthread_barrier_wait(&between_streams);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    pthread_barrier_init(&between_streams, NULL, lane_count);
    rig_run(decode, decode);
    return rig_finish(0);
}
