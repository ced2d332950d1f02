// kind: clean
// Stations share a bus by passing a token: a volatile int that its holder increments. No locked instruction is used.
// This is the pre-C11 idiom, and rests on x86's ordering of loads and stores.
#include "rig.h"

static volatile unsigned turn;
static long frames_sent;

static void station(struct lane *lane) {
    while (live()) {
        if (turn % lane_count != (unsigned)lane->index) {
            sched_yield();
            continue;
        }
        __atomic_signal_fence(__ATOMIC_ACQUIRE);
        frames_sent += next_op(lane);
        __atomic_signal_fence(__ATOMIC_RELEASE);
        turn++;
        process_blocks(lane, 20);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(station, station);
    return rig_finish(rig_total.ops - frames_sent);
}
