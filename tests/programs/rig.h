// What the C and C++ programs share: arguments, lanes (threads or processes), private work and the result line.
// While a program runs, the rig shares one word, the stop flag, and orders nothing between lanes.
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <errno.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_LANES = 16, BLOCK = 192 };

struct tally {
    long ops, failures;
};

struct lane {
    int index;
    struct tally tally;
    uint64_t noise;
    int16_t block[BLOCK];
    void (*body)(struct lane *);
    pthread_t thread;
};

static int lane_count;
static struct tally rig_total; // complete once rig_run or rig_run_forked has returned
static double rig_seconds, rig_began;
static sigset_t rig_endings;
static int rig_stopped;

static inline void must(bool worked, const char *what) {
    if (!worked) {
        perror(what);
        exit(1);
    }
}

static inline void *zeroed(size_t size) {
    void *memory = calloc(1, size);
    must(memory != NULL, "calloc");
    return memory;
}

static inline void pause_us(long us) {
    struct timespec span = {us / 1000000, us % 1000000 * 1000};
    nanosleep(&span, NULL);
}

static inline double clock_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

// A deadline for the timed functions of pthread.
static inline struct timespec in_us(long us) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    long ns = now.tv_nsec + us * 1000;
    return (struct timespec){now.tv_sec + ns / 1000000000, ns % 1000000000};
}

// A program that hangs takes its fatal path only once this is true.
static inline bool warmed_up(void) { return clock_seconds() - rig_began > 0.5; }

static inline bool live(void) { return !__atomic_load_n(&rig_stopped, __ATOMIC_RELAXED); }

// Counts an operation and returns true, until the run is over.
static inline bool next_op(struct lane *lane) {
    if (!live())
        return false;
    lane->tally.ops++;
    return true;
}

static inline void expect(struct lane *lane, bool holds) { lane->tally.failures += !holds; }

static inline uint32_t draw(struct lane *lane) {
    lane->noise ^= lane->noise << 13;
    lane->noise ^= lane->noise >> 7;
    lane->noise ^= lane->noise << 17;
    return lane->noise >> 24;
}

// Private work, about a microsecond a block: synthesise samples, filter them and take their checksum.
static __attribute__((noinline, unused)) uint32_t process_blocks(struct lane *lane, int blocks) {
    uint32_t low = 1, high = 0;
    while (blocks-- > 0) {
        int16_t filtered[BLOCK] = {0};
        for (int i = 0; i < BLOCK; i++)
            lane->block[i] += (int16_t)(draw(lane) % 512);
        for (int i = 2; i < BLOCK; i++)
            filtered[i] = (lane->block[i - 2] + 2 * lane->block[i - 1] + lane->block[i]) / 4;
        memcpy(lane->block, filtered, sizeof filtered);
        for (int i = 0; i < BLOCK; i++) {
            low += (uint16_t)lane->block[i];
            high += low;
        }
    }
    return high ^ low;
}

static inline void rig_init(int argc, char **argv) {
    rig_seconds = argc > 1 ? atof(argv[1]) : 0;
    lane_count = argc > 2 ? atoi(argv[2]) : 4;
    if (!(rig_seconds >= 0.001) || lane_count < 2 || lane_count > MOST_LANES) {
        fprintf(stderr, "usage: %s SECONDS [THREADS, 2 to %d]\n", argv[0], MOST_LANES);
        exit(2);
    }
    rig_began = clock_seconds();
    sigemptyset(&rig_endings);
    sigaddset(&rig_endings, SIGTERM);
    sigaddset(&rig_endings, SIGALRM);
    sigprocmask(SIG_BLOCK, &rig_endings, NULL);
}

static inline void rig_need_lanes(int least) { lane_count = lane_count < least ? least : lane_count; }

static inline void *rig_enter(void *argument) {
    struct lane *lane = (struct lane *)argument;
    lane->body(lane);
    return NULL;
}

static inline struct lane *rig_open_lane(int index, void (*body)(struct lane *)) {
    struct lane *lane = (struct lane *)zeroed(sizeof *lane);
    lane->index = index;
    lane->noise = 0x2545f4914f6cdd1du * (index + 1);
    lane->body = body;
    errno = pthread_create(&lane->thread, NULL, rig_enter, lane);
    must(errno == 0, "pthread_create");
    return lane;
}

static inline void rig_add(struct tally tally) {
    rig_total.ops += tally.ops;
    rig_total.failures += tally.failures;
}

static inline void rig_close_lane(struct lane *lane) {
    pthread_join(lane->thread, NULL);
    rig_add(lane->tally);
    free(lane);
}

static inline void rig_await_ending(void) {
    int signal_number;
    sigwait(&rig_endings, &signal_number);
    // Helgrind would report a plain store, and so blame every program for the rig.
    __atomic_fetch_or(&rig_stopped, 1, __ATOMIC_RELAXED);
}

static inline void rig_serve(void) {
    long us = (long)(rig_seconds * 1e6);
    struct itimerval timer = {{0, 0}, {us / 1000000, us % 1000000}};
    setitimer(ITIMER_REAL, &timer, NULL);
    puts("ready");
    fflush(stdout);
    rig_await_ending();
}

static inline void rig_serve_on(struct lane **lanes, void (*first)(struct lane *), void (*rest)(struct lane *)) {
    for (int i = 0; i < lane_count; i++)
        lanes[i] = rig_open_lane(i, i == 0 ? first : rest);
    rig_serve();
}

// Runs `first` on lane 0 and `rest` on the others, as threads, until the time is up or SIGTERM comes.
static inline void rig_run(void (*first)(struct lane *), void (*rest)(struct lane *)) {
    struct lane *lanes[MOST_LANES];
    rig_serve_on(lanes, first, rest);
    for (int i = 0; i < lane_count; i++)
        rig_close_lane(lanes[i]);
}

// As rig_run, but a lane that has not ended half a second after the stop is left behind, and is one failure.
static inline void rig_run_hanging(void (*first)(struct lane *), void (*rest)(struct lane *)) {
    struct lane *lanes[MOST_LANES];
    rig_serve_on(lanes, first, rest);
    struct timespec patience = in_us(500000);
    for (int i = 0; i < lane_count; i++) {
        rig_total.failures += pthread_timedjoin_np(lanes[i]->thread, NULL, &patience) != 0;
        rig_add(lanes[i]->tally);
    }
}

// Runs `body` on every lane, each in a process of its own.
static inline void rig_run_forked(void (*body)(struct lane *)) {
    pid_t children[MOST_LANES];
    int count = lane_count, results[2];
    must(pipe(results) == 0, "pipe");
    for (int i = 0; i < count; i++) {
        children[i] = fork();
        must(children[i] >= 0, "fork");
        if (children[i] == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            struct lane *lane = rig_open_lane(i, body);
            rig_await_ending();
            rig_close_lane(lane);
            _exit(write(results[1], &rig_total, sizeof rig_total) != sizeof rig_total);
        }
    }
    close(results[1]);
    rig_serve();
    for (int i = 0; i < count; i++)
        kill(children[i], SIGTERM);
    for (int i = 0; i < count; i++) {
        struct tally tally;
        must(read(results[0], &tally, sizeof tally) == sizeof tally, "a lane died");
        rig_add(tally);
        wait(NULL);
    }
}

// `discrepancy` is how far the program's own books are out, in either direction.
static inline int rig_finish(long discrepancy) {
    printf("ops=%ld failures=%ld\n", rig_total.ops, rig_total.failures + labs(discrepancy));
    return 0;
}
