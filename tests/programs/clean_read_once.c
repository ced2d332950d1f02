// kind: clean
// A queue's length changes under its lock through WRITE_ONCE. A shedder polls it twice with READ_ONCE and no lock, and
// expects it to move.
#include "rig.h"

#define READ_ONCE(x) (*(volatile __typeof__(x) *)&(x))
#define WRITE_ONCE(x, value) (*(volatile __typeof__(x) *)&(x) = (value))

static struct {
    pthread_mutex_t lock;
    int length;
    int shedding;
} queue = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void adjust(int change) {
    pthread_mutex_lock(&queue.lock);
    WRITE_ONCE(queue.length, queue.length + change);
    pthread_mutex_unlock(&queue.lock);
}

static void shed(struct lane *lane) {
    while (live()) {
        int before = READ_ONCE(queue.length);
        process_blocks(lane, 2);
        WRITE_ONCE(queue.shedding, READ_ONCE(queue.length) > before);
        process_blocks(lane, 40);
    }
}

static void serve(struct lane *lane) {
    while (next_op(lane)) {
        adjust(1);
        process_blocks(lane, READ_ONCE(queue.shedding) ? 5 : 15);
        adjust(-1);
        process_blocks(lane, 20);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(shed, serve);
    return rig_finish(queue.length);
}
