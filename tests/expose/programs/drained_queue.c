// The owner closes the log once the queue is empty, while the consumer may still be working on the last item.
#include "shot.h"

struct log {
    long lines;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int queued = 6;
static struct log *log;

static APART int take(int count) {
    pthread_mutex_lock(&lock);
    int before = queued;
    queued -= before > 0 ? count : 0;
    pthread_mutex_unlock(&lock);
    return before;
}

static void *consume(void *unused) {
    while (take(1) > 0) {
        compute(20);
        log->lines++; // BUG
    }
    return unused;
}

int main(void) {
    struct log *own = log = calloc(1, sizeof *log);
    pthread_t consumer = start(consume, NULL);
    while (take(0) > 0)
        usleep(200);
    usleep(15000);
#ifdef FIXED
    pthread_join(consumer, NULL);
    log = NULL;
#else
    log = NULL; // BUG
    pthread_join(consumer, NULL);
#endif
    free(own);
}
