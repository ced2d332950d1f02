// The balance is tested in one critical section and reduced in the next. Every access is locked.
#include "shot.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int balance = 100, audits;

static APART int available(void) {
    pthread_mutex_lock(&lock);
    int amount = balance;
    pthread_mutex_unlock(&lock);
    return amount;
}

static APART void debit(int amount) {
    pthread_mutex_lock(&lock);
#ifdef FIXED
    amount = balance >= amount ? amount : 0;
#endif
    balance -= amount;
    pthread_mutex_unlock(&lock);
}

static void *customer(void *effort) {
    for (int i = 0; i < 3; i++) {
        compute((long)effort);
        pthread_mutex_lock(&lock);
        audits++;
        pthread_mutex_unlock(&lock);
    }
    if (available() >= 70) // BUG
        debit(70);
    return NULL;
}

int main(void) {
    pthread_t first = start(customer, (void *)50), second = start(customer, (void *)400);
    pthread_join(first, NULL);
    pthread_join(second, NULL);
    assert(balance >= 0 && audits == 6);
}
