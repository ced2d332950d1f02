// kind: clean
// A heat simulation with no lock: in one phase each lane reads its neighbour's cell, in the next it writes its own.
#include "rig.h"

static long heat[MOST_LANES];
static bool another_step = true;
static pthread_barrier_t phase;

static void diffuse(struct lane *lane) {
    long *own = &heat[lane->index], *neighbour = &heat[(lane->index + 1) % lane_count];
    while (another_step) {
        long flow = *neighbour / 4 - *own / 4;
        process_blocks(lane, 25);
        if (pthread_barrier_wait(&phase) == PTHREAD_BARRIER_SERIAL_THREAD)
            another_step = next_op(lane);
        *own += flow;
        process_blocks(lane, 25);
        pthread_barrier_wait(&phase);
    }
}

static long total_heat(void) {
    long sum = 0;
    for (int i = 0; i < lane_count; i++)
        sum += heat[i];
    return sum;
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    heat[0] = 1000000;
    pthread_barrier_init(&phase, NULL, lane_count);
    rig_run(diffuse, diffuse);
    return rig_finish(total_heat() - 1000000);
}
