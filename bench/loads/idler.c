// A correct, mostly idle service: four threads that each wake every 10 ms to update a locked table.
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
long histogram[16];

static void *tick(void *argument) {
    for (unsigned seed = (unsigned long)argument;; usleep(10000)) {
        unsigned sum = 0;
        for (int i = 0; i < 2000; i++)
            sum += rand_r(&seed);
        pthread_mutex_lock(&lock);
        histogram[sum % 16]++;
        pthread_mutex_unlock(&lock);
    }
    return NULL;
}

int main(void) {
    pthread_t thread;
    for (long seed = 1; seed < 4; seed++)
        pthread_create(&thread, NULL, tick, (void *)seed);
    tick(NULL);
}
