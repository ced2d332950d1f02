// Two clerks each sell a ticket, and count it with a bare increment.
#include "shot.h"

static long sold;

static void *clerk(void *effort) {
    compute((long)effort);
#ifdef FIXED
    __atomic_fetch_add(&sold, 1, __ATOMIC_RELAXED);
#else
    sold++; // BUG
#endif
    return NULL;
}

int main(void) {
    pthread_t quick = start(clerk, (void *)100), slow = start(clerk, (void *)900);
    pthread_join(quick, NULL);
    pthread_join(slow, NULL);
    printf("sold %ld\n", sold);
    return sold != 2;
}
