// kind: clean
// A proxy counts requests and replies in separate sections of one lock, and a status page reads both in one. The two
// always move in step, yet nothing needs them equal.
#include "rig.h"

static struct {
    pthread_mutex_t lock;
    long requests, replies;
} stats = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void show_status(struct lane *lane) {
    while (live()) {
        process_blocks(lane, 60);
        pthread_mutex_lock(&stats.lock);
        long in_flight = stats.requests - stats.replies;
        pthread_mutex_unlock(&stats.lock);
        expect(lane, in_flight >= 0 && in_flight < lane_count);
    }
}

static void relay(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 30);
        pthread_mutex_lock(&stats.lock);
        stats.requests++;
        pthread_mutex_unlock(&stats.lock);
        process_blocks(lane, 2);
        pthread_mutex_lock(&stats.lock);
        stats.replies++;
        pthread_mutex_unlock(&stats.lock);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(show_status, relay);
    return rig_finish(rig_total.ops - stats.replies);
}
