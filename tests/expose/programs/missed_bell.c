// The flag is set and the bell rung without the mutex, so the ring can fall between the test and the wait.
#include "shot.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t bell = PTHREAD_COND_INITIALIZER;
static _Atomic int baked;

static void *bake(void *unused) {
    compute(1200);
#ifdef FIXED
    pthread_mutex_lock(&lock);
    baked = 1;
    pthread_mutex_unlock(&lock);
#else
    baked = 1; // BUG
#endif
    pthread_cond_signal(&bell);
    return unused;
}

int main(void) {
    pthread_t baker = start(bake, NULL);
    pthread_mutex_lock(&lock);
    while (!baked)
        pthread_cond_wait(&bell, &lock);
    pthread_mutex_unlock(&lock);
    pthread_join(baker, NULL);
}
