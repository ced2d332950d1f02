#pragma once

#include <time.h>

static inline long clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static inline long now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }
