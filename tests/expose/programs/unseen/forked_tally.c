// Two processes append to a list in shared memory, with no lock.
#include "shot.h"

#include <sys/mman.h>
#include <sys/wait.h>

struct results {
    int count, values[4];
};

static APART void append(struct results *results, int value) {
#ifdef FIXED
    results->values[__atomic_fetch_add(&results->count, 1, __ATOMIC_RELAXED)] = value;
#else
    results->values[results->count++] = value; // BUG
#endif
}

int main(void) {
    struct results *results = mmap(NULL, sizeof *results, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int i = 1; i <= 2; i++)
        if (fork() == 0) {
            compute(500 * i * i);
            append(results, i);
            _exit(0);
        }
    while (wait(NULL) > 0) {}
    return results->values[0] + results->values[1] != 3;
}
