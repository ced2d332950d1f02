// A shop with three tills and one bug: a sale takes the stock's lock, but a return does not.
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

static pthread_mutex_t stock_lock = PTHREAD_MUTEX_INITIALIZER;
long items_in_stock = 1000000;

static void sell_item(void) {
    pthread_mutex_lock(&stock_lock);
    items_in_stock--;
    pthread_mutex_unlock(&stock_lock);
}

static void return_item(void) {
    items_in_stock++;
}

static int scan_basket(unsigned *seed) {
    int price = 0;
    for (int item = 0; item < 5000; item++)
        price += rand_r(seed) % 100;
    return price;
}

static void *run_till(void *name) {
    pthread_setname_np(pthread_self(), name);
    for (unsigned seed = gettid();;) {
        if (scan_basket(&seed) % 4 == 0)
            return_item();
        else
            sell_item();
    }
    return NULL;
}

int main(void) {
    char *names[] = {"till-1", "till-2", "till-3"};
    pthread_t till;
    for (int i = 0; i < 3; i++)
        pthread_create(&till, NULL, run_till, names[i]);
    sleep(120); // closing time, should nobody end the demo
}
