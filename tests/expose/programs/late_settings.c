// A worker is started, and only then given its settings, which lie on the main thread's stack.
#include "shot.h"

struct job {
    int pages;
    const char *printer;
};

static void *print(void *argument) {
    struct job *job = argument;
    usleep(20000);
    compute(job->pages);
    return (void *)strlen(job->printer);
}

int main(void) {
    struct job job = {.pages = 12};
    void *length;
#ifdef FIXED
    job.printer = "upstairs";
#endif
    pthread_t worker = start(print, &job);
#ifndef FIXED
    job.printer = "upstairs"; // BUG
#endif
    pthread_join(worker, &length);
    return length != (void *)8;
}
