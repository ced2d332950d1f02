// Does nothing but syscalls, or nothing but context switches, and prints its speed.
// The machine's own speed drifts by far more than is to be measured. So a tenth of the time goes to a yardstick, which
// is timed by this thread's CPU clock, and the speed is in rounds for each million of the yardstick's.
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "clock.h"

static int ping[2], pong[2];

static void call_kernel(void) { getppid(); }

static void bounce(void) {
    char ball = 0;
    if (write(ping[1], &ball, 1) != 1 || read(pong[0], &ball, 1) != 1)
        err(1, "pipe");
}

// The partner shares this process's CPU, so a round trip is two context switches and never an idle wake-up.
static void start_partner(void) {
    cpu_set_t here;
    CPU_ZERO(&here);
    CPU_SET(sched_getcpu(), &here);
    if (sched_setaffinity(0, sizeof here, &here) || pipe(ping) || pipe(pong))
        err(1, "setting up");
    pid_t partner = fork();
    if (partner < 0)
        err(1, "fork");
    close(partner ? pong[1] : ping[1]);
    if (partner)
        return;
    for (char ball; read(ping[0], &ball, 1) == 1 && write(pong[1], &ball, 1) == 1;)
        continue;
    _exit(0);
}

static long cpu_ns(void) { return clock_ns(CLOCK_THREAD_CPUTIME_ID); }

// It never enters the kernel.
static void read_clock(void) { now_ns(); }

struct pace {
    double rounds, ns;
};

static void work(struct pace *pace, void (*step)(void), long (*clock)(void), long span_ns) {
    long began = clock(), end = now_ns() + span_ns;
    do
        for (int i = 0; i < 32; i++, pace->rounds++)
            step();
    while (now_ns() < end);
    pace->ns += clock() - began;
}

int main(int argc, char **argv) {
    if (argc != 3 || (strcmp(argv[1], "syscalls") && strcmp(argv[1], "switches")))
        errx(2, "usage: bystander syscalls|switches SECONDS");
    void (*step)(void) = strcmp(argv[1], "switches") ? call_kernel : bounce;
    if (step == bounce)
        start_partner();
    struct pace measured = {0}, yardstick = {0};
    for (long end = now_ns() + atof(argv[2]) * 1e9; now_ns() < end;) {
        work(&measured, step, now_ns, 1800000);
        work(&yardstick, step == bounce ? call_kernel : read_clock, cpu_ns, 200000);
    }
    printf("%f\n", 1e6 * (measured.rounds / measured.ns) / (yardstick.rounds / yardstick.ns));
}
