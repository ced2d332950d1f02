// kind: clean
// Connections are copied by value out of a ring, used, and copied back in. One that is out belongs to one lane.
#include "rig.h"

static struct connection { long uses, bytes; } ring[MOST_LANES];
static unsigned head, tail = MOST_LANES;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void serve(struct lane *lane) {
    while (next_op(lane)) {
        pthread_mutex_lock(&lock);
        struct connection mine = ring[head++ % MOST_LANES];
        pthread_mutex_unlock(&lock);
        process_blocks(lane, 8);
        expect(lane, mine.bytes == mine.uses * 512);
        mine.uses++;
        mine.bytes += 512;
        pthread_mutex_lock(&lock);
        ring[tail++ % MOST_LANES] = mine;
        pthread_mutex_unlock(&lock);
    }
}

static long uses(void) {
    long sum = 0;
    for (int i = 0; i < MOST_LANES; i++)
        sum += ring[i].uses;
    return sum;
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(serve, serve);
    return rig_finish(uses() - rig_total.ops);
}
