// kind: deadlock
// A checkpoint holds the catalogue's lock while it waits on a condition for the next flush. The flusher must update
// the catalogue before it signals.
#include "rig.h"

static pthread_mutex_t catalogue_lock = PTHREAD_MUTEX_INITIALIZER, flush_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t flushed = PTHREAD_COND_INITIALIZER;
static long segments, flushes;

static void await_flush(void) {
    pthread_mutex_lock(&flush_lock);
    for (long seen = flushes; flushes == seen;)
        pthread_cond_wait(&flushed, &flush_lock); // BUG
    pthread_mutex_unlock(&flush_lock);
}

static void checkpoint(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 50);
        pthread_mutex_lock(&catalogue_lock); // BUG
        if (warmed_up())
            await_flush();
        expect(lane, segments >= 0);
        pthread_mutex_unlock(&catalogue_lock);
    }
}

static void flush(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 80);
        pthread_mutex_lock(&catalogue_lock); // BUG
        segments++;
        pthread_mutex_unlock(&catalogue_lock);
        pthread_mutex_lock(&flush_lock);
        flushes++;
        pthread_cond_broadcast(&flushed);
        pthread_mutex_unlock(&flush_lock);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run_hanging(checkpoint, flush);
    return rig_finish(0);
}
