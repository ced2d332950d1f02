// kind: clean
// A submitter takes the channel's semaphore with its queue locked, and takes it again for the next transfer: a relock,
// were it a mutex. A completion thread, which needs no lock, releases it, now and then after 2.5 s.
#include "rig.h"

#include <semaphore.h>

static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t channel_free, transfer_started;
static long started, completed;

static void complete(struct lane *lane) {
    while (live()) {
        struct timespec limit = in_us(50000);
        if (sem_timedwait(&transfer_started, &limit) != 0)
            continue;
        expect(lane, started == ++completed);
        if (completed % 5000 == 0)
            pause_us(2500000);
        sem_post(&channel_free);
    }
    for (int i = 1; i < lane_count; i++)
        sem_post(&channel_free);
}

static void submit(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 40);
        pthread_mutex_lock(&queue_lock);
        sem_wait(&channel_free);
        started++;
        sem_post(&transfer_started);
        pthread_mutex_unlock(&queue_lock);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    sem_init(&channel_free, 0, 1);
    sem_init(&transfer_started, 0, 0);
    rig_run(complete, submit);
    return rig_finish(0);
}
