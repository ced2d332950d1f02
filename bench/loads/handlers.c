// A service with very many handlers, of which one has a race. Usage: handlers RACY
//
// Each handler updates a counter of its own with no lock. Two threads take turns at them, round by round, with a
// barrier in between: that is correct, but only watching a handler can tell. The handler numbered RACY is run by both.
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { GROUPS = 32, IN_GROUP = 32, ROUND_NS = 1000000 };

static unsigned char shifts[GROUPS * IN_GROUP]; // for each handler, a bit for each side that runs it
static pthread_barrier_t end_of_round;
static struct timespec start;

#define HANDLER(g, n)                                                                                                  \
    static long counter_##g##_##n __attribute__((used));                                                               \
    if (shifts[g * IN_GROUP + n] & side)                                                                               \
        counter_##g##_##n++;                                                                                           \
    __asm__ volatile("" ::: "memory");
#define EIGHT(X, g, a, b, c, d, e, f, h, i) X(g, a) X(g, b) X(g, c) X(g, d) X(g, e) X(g, f) X(g, h) X(g, i)
#define GROUP(g)                                                                                                       \
    static __attribute__((noinline)) void group_##g(int side) {                                                        \
        EIGHT(HANDLER, g, 0, 1, 2, 3, 4, 5, 6, 7)                                                                      \
        EIGHT(HANDLER, g, 8, 9, 10, 11, 12, 13, 14, 15)                                                                \
        EIGHT(HANDLER, g, 16, 17, 18, 19, 20, 21, 22, 23)                                                              \
        EIGHT(HANDLER, g, 24, 25, 26, 27, 28, 29, 30, 31)                                                              \
    }
#define FIRST_HALF(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define SECOND_HALF(X)                                                                                                 \
    X(16) X(17) X(18) X(19) X(20) X(21) X(22) X(23) X(24) X(25) X(26) X(27) X(28) X(29) X(30) X(31)
#define CALL(g) group_##g(side);

FIRST_HALF(GROUP)
SECOND_HALF(GROUP)

static void *serve(void *argument) {
    long thread = (long)argument;
    cpu_set_t cpu;
    CPU_ZERO(&cpu);
    CPU_SET(thread, &cpu);
    sched_setaffinity(0, sizeof cpu, &cpu);
    for (long round = 0;; round++) {
        long due = start.tv_nsec + round * ROUND_NS;
        struct timespec wake = {start.tv_sec + due / 1000000000, due % 1000000000};
        clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &wake, NULL);
        int side = 1 << ((round + thread) & 1);
        if (round & 2) {
            FIRST_HALF(CALL) SECOND_HALF(CALL)
        } else {
            SECOND_HALF(CALL) FIRST_HALF(CALL)
        }
        pthread_barrier_wait(&end_of_round);
    }
    return NULL;
}

int main(int count, char **arguments) {
    int racy = count > 1 ? atoi(arguments[1]) : -1;
    for (int handler = 0; handler < GROUPS * IN_GROUP; handler++)
        shifts[handler] = handler == racy ? 3 : 1 << (handler & 1);
    pthread_barrier_init(&end_of_round, NULL, 2);
    clock_gettime(CLOCK_MONOTONIC, &start);
    pthread_t other;
    pthread_create(&other, NULL, serve, (void *)1);
    puts("ready");
    fflush(stdout);
    serve(0);
}
