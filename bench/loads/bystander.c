// Does nothing but syscalls, or nothing but context switches, and prints how many rounds it made a second.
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

int main(int argc, char **argv) {
    if (argc != 3 || (strcmp(argv[1], "syscalls") && strcmp(argv[1], "switches")))
        errx(2, "usage: bystander syscalls|switches SECONDS");
    void (*step)(void) = strcmp(argv[1], "switches") ? call_kernel : bounce;
    if (step == bounce)
        start_partner();
    long rounds = 0, began = now_ns(), end = began + atof(argv[2]) * 1e9;
    do
        for (int i = 0; i < 256; i++, rounds++)
            step();
    while (now_ns() < end);
    printf("%f\n", rounds * 1e9 / (now_ns() - began));
}
