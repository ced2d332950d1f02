// Posting locks the journal and then the ledger; closing the books locks them the other way round.
#include "shot.h"

static pthread_mutex_t journal = PTHREAD_MUTEX_INITIALIZER, ledger = PTHREAD_MUTEX_INITIALIZER;
static int entries, total;

static void *post(void *unused) {
    pthread_mutex_lock(&journal);
    pthread_mutex_lock(&ledger); // BUG
    entries++;
    total += 5;
    pthread_mutex_unlock(&ledger);
    pthread_mutex_unlock(&journal);
    return unused;
}

static void *close_books(void *unused) {
    compute(1500);
#ifdef FIXED
    pthread_mutex_t *outer = &journal, *inner = &ledger;
#else
    pthread_mutex_t *outer = &ledger, *inner = &journal;
#endif
    pthread_mutex_lock(outer);
    pthread_mutex_lock(inner); // BUG
    assert(total == 5 * entries);
    pthread_mutex_unlock(inner);
    pthread_mutex_unlock(outer);
    return unused;
}

int main(void) {
    pthread_t poster = start(post, NULL), closer = start(close_books, NULL);
    pthread_join(poster, NULL);
    pthread_join(closer, NULL);
}
