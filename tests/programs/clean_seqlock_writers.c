// kind: clean
// A weather map under a seqlock with several writers. Readers memcpy it and throw away a copy that was disturbed.
#include "rig.h"

enum { CELLS = 96 };

static unsigned version;
static uint32_t pressure[CELLS];
static pthread_mutex_t writers = PTHREAD_MUTEX_INITIALIZER;
size_t map_size = sizeof pressure; // not a constant, so that the copies are calls into libc

static void publish(uint32_t base) {
    uint32_t fresh[CELLS];
    for (int cell = 0; cell < CELLS; cell++)
        fresh[cell] = base;
    pthread_mutex_lock(&writers);
    __atomic_store_n(&version, version + 1, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_RELEASE);
    memcpy(pressure, fresh, map_size);
    __atomic_store_n(&version, version + 1, __ATOMIC_RELEASE);
    pthread_mutex_unlock(&writers);
}

static bool try_copy(uint32_t *copy) {
    unsigned before = __atomic_load_n(&version, __ATOMIC_ACQUIRE);
    memcpy(copy, pressure, map_size);
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    return before % 2 == 0 && __atomic_load_n(&version, __ATOMIC_RELAXED) == before;
}

static void forecast(struct lane *lane) {
    while (next_op(lane)) {
        uint32_t copy[CELLS], reading = process_blocks(lane, 10);
        if (draw(lane) % 4 == 0)
            publish(reading);
        while (!try_copy(copy))
            sched_yield();
        expect(lane, copy[0] == copy[CELLS / 2] && copy[0] == copy[CELLS - 1]);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(forecast, forecast);
    return rig_finish(0);
}
