// Rotation clears the stream and opens a new one; a writer tests the pointer and then loads it again.
#include "shot.h"

static FILE *volatile stream;
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;

static void *write_lines(void *unused) {
    for (int i = 0; i < 4; i++) {
        pthread_rwlock_rdlock(&lock);
        if (stream)
            fputs("line\n", stream); // BUG
        pthread_rwlock_unlock(&lock);
        compute(30);
    }
    return unused;
}

static void *rotate(void *unused) {
    compute(3000);
#ifdef FIXED
    pthread_rwlock_wrlock(&lock);
#else
    pthread_rwlock_rdlock(&lock);
#endif
    stream = NULL; // BUG
    stream = fopen("/dev/null", "w");
    pthread_rwlock_unlock(&lock);
    return unused;
}

int main(void) {
    stream = fopen("/dev/null", "w");
    pthread_t writer = start(write_lines, NULL), rotator = start(rotate, NULL);
    pthread_join(writer, NULL);
    pthread_join(rotator, NULL);
}
