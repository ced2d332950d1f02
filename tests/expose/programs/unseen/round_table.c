// Four diners each take the left fork and then the right.
#include "shot.h"

enum { DINERS = 4 };
static pthread_mutex_t forks[DINERS];

static void *dine(void *argument) {
    long left = (long)argument, right = (left + 1) % DINERS;
    compute(200 * left);
#ifdef FIXED
    if (right < left)
        right = left, left = 0;
#endif
    pthread_mutex_lock(&forks[left]);
    pthread_mutex_lock(&forks[right]); // BUG
    compute(5);
    pthread_mutex_unlock(&forks[right]);
    pthread_mutex_unlock(&forks[left]);
    return NULL;
}

int main(void) {
    pthread_t diners[DINERS];
    for (long i = 0; i < DINERS; i++)
        diners[i] = start(dine, (void *)i);
    for (int i = 0; i < DINERS; i++)
        pthread_join(diners[i], NULL);
}
