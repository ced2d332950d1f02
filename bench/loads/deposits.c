// A balance that is updated by a separate load and store, which carry labels. Built with -DFIXED, it has a mutex.
// Usage: deposits MODE THREADS SECONDS. Prints one number, which the mode chooses:
//   pass   nanoseconds for one deposit, with nothing else to do
//   serve  requests a second, each about a microsecond of private work and one deposit
//   pause  the longest stall in nanoseconds of one busy thread, among others that sleep; prints `ready` first
#include <err.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "clock.h"

enum { MOST_THREADS = 1024 };

static struct __attribute__((aligned(64))) account {
    pthread_mutex_t lock;
    long balance;
} account = {PTHREAD_MUTEX_INITIALIZER};
static long end_ns;
static atomic_long requests;

static __attribute__((noipa)) void deposit(struct account *to) {
#ifdef FIXED
    pthread_mutex_lock(&to->lock);
#endif
    long balance;
    __asm__ volatile("first: mov %1, %0" : "=r"(balance) : "m"(to->balance));
    __asm__ volatile("last: mov %1, %0" : "=m"(to->balance) : "r"(balance + 1));
#ifdef FIXED
    pthread_mutex_unlock(&to->lock);
#endif
}

static void *serve(void *rounds) {
    long done = 0;
    for (char line[64]; now_ns() < end_ns; done += 1000) {
        for (int request = 0; request < 1000; request++) {
            for (long round = 0; round < (long)rounds; round++)
                snprintf(line, sizeof line, "GET /item/%ld HTTP/1.1", done + request + round);
            deposit(&account);
        }
    }
    requests += done;
    return NULL;
}

static void *sleep_for_good(void *unused) {
    struct epoll_event event;
    epoll_wait(epoll_create1(0), &event, 1, -1);
    errx(1, "a sleeping thread was woken");
}

static long longest_stall(int sleepers) {
    pthread_t thread;
    while (sleepers-- > 0)
        pthread_create(&thread, NULL, sleep_for_good, NULL);
    usleep(20000);
    puts("ready");
    fflush(stdout);
    long longest = 0;
    for (long before = now_ns(), now; (now = now_ns()) < end_ns; before = now) {
        deposit(&account);
        longest = now - before > longest ? now - before : longest;
    }
    return longest;
}

int main(int argc, char **argv) {
    int count = argc == 4 ? atoi(argv[2]) : 0;
    if (count < 1 || count > MOST_THREADS)
        errx(2, "usage: deposits pass|serve|pause THREADS SECONDS");
    long began = now_ns(), serves = !strcmp(argv[1], "serve");
    end_ns = began + atof(argv[3]) * 1e9;
    if (!strcmp(argv[1], "pause"))
        return printf("%ld\n", longest_stall(count - 1)) < 0;
    pthread_t threads[MOST_THREADS];
    for (int i = 0; i < count; i++)
        pthread_create(&threads[i], NULL, serve, (void *)(serves * 16));
    for (int i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
    double ns = now_ns() - began;
    printf("%f\n", serves ? requests / ns * 1e9 : ns / requests);
}
