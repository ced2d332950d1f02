// kind: clean
// Two threads pass one plain word to and fro. Each writes it and at once wakes the other, which reads it first thing.
#include "rig.h"

#include <semaphore.h>

static long shuttle;
static sem_t turns[2];

static bool await_turn(int side) {
    while (live()) {
        struct timespec deadline = in_us(50000);
        if (sem_timedwait(&turns[side], &deadline) == 0)
            return true;
    }
    return false;
}

static void rally(struct lane *lane) {
    for (long expected = lane->index; await_turn(lane->index) && next_op(lane); expected += 2) {
        expect(lane, shuttle == expected);
        process_blocks(lane, 10);
        shuttle = expected + 1;
        sem_post(&turns[!lane->index]);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    lane_count = 2;
    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    rig_run(rally, rally);
    return rig_finish(0);
}
