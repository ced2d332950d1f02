// Two flags share a byte, and each has a lock of its own.
#include "shot.h"

static struct {
    unsigned mounted : 1;
#ifdef FIXED
    unsigned long : 0;
#endif
    unsigned scanned : 1;
} disk;
static pthread_mutex_t mounting = PTHREAD_MUTEX_INITIALIZER, scanning = PTHREAD_MUTEX_INITIALIZER;

static void *scan(void *unused) {
    compute(700);
    pthread_mutex_lock(&scanning);
    disk.scanned = 1; // BUG
    pthread_mutex_unlock(&scanning);
    return unused;
}

int main(void) {
    pthread_t scanner = start(scan, NULL);
    pthread_mutex_lock(&mounting);
    disk.mounted = 1; // BUG
    pthread_mutex_unlock(&mounting);
    pthread_join(scanner, NULL);
    assert(disk.mounted && disk.scanned);
}
