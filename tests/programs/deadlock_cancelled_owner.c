// kind: deadlock
// A resolver cancels a slow look-up. The look-up sleeps with the cache locked and has no clean-up handler.
#include "rig.h"

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static long entries;

static void *look_up(void *delay_us) {
    pthread_mutex_lock(&cache_lock); // BUG
    pause_us((long)delay_us);
    entries++;
    pthread_mutex_unlock(&cache_lock);
    return NULL;
}

static void refresh(struct lane *lane) {
    while (next_op(lane)) {
        pthread_t query;
        pthread_create(&query, NULL, look_up, (void *)(warmed_up() ? 5000000L : 100L));
        struct timespec limit = in_us(100000);
        if (pthread_timedjoin_np(query, NULL, &limit) != 0) {
            pthread_cancel(query);
            pthread_join(query, NULL);
        }
        pause_us(5000);
    }
}

static void answer(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 60);
        pthread_mutex_lock(&cache_lock); // BUG
        expect(lane, entries >= 0);
        pthread_mutex_unlock(&cache_lock);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run_hanging(refresh, answer);
    return rig_finish(0);
}
