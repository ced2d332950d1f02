// What the C and C++ programs share: private work of a known length, and starting threads.
#pragma once
#include <assert.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// Stands for a function in another translation unit.
#define APART __attribute__((noipa, unused))

// Takes about this many microseconds, and touches no shared memory.
static APART void compute(int microseconds) {
    unsigned long state = 1;
    for (long i = 0; i < microseconds * 700L; i++) {
        state = state * 6364136223846793005u + 1;
        __asm__ __volatile__("" : "+r"(state));
    }
}

static inline pthread_t start(void *(*body)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument) != 0)
        exit(2);
    return thread;
}
