// kind: clean
// A disk is read, modified and written in separate sections of its device lock. A range lock keeps writers apart.
#include "rig.h"

static long blocks[4];
static unsigned locked;
static pthread_mutex_t device = PTHREAD_MUTEX_INITIALIZER, ranges = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t freed = PTHREAD_COND_INITIALIZER;

static void serve(struct lane *lane) {
    while (next_op(lane)) {
        unsigned at = process_blocks(lane, 6) % 3, mask = 3u << at;
        pthread_mutex_lock(&ranges);
        while (locked & mask)
            pthread_cond_wait(&freed, &ranges);
        locked |= mask;
        pthread_mutex_unlock(&ranges);
        pthread_mutex_lock(&device);
        long first = blocks[at], second = blocks[at + 1];
        pthread_mutex_unlock(&device);
        process_blocks(lane, 3);
        pthread_mutex_lock(&device);
        blocks[at] = first + 1;
        blocks[at + 1] = second + 1;
        pthread_mutex_unlock(&device);
        pthread_mutex_lock(&ranges);
        locked &= ~mask;
        pthread_cond_broadcast(&freed);
        pthread_mutex_unlock(&ranges);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(serve, serve);
    return rig_finish(blocks[0] + blocks[1] + blocks[2] + blocks[3] - 2 * rig_total.ops);
}
