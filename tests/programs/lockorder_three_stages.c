// kind: lock-order
// Three stages of a recycler each lock their own bin and the next, in a ring. A hang needs all three at once, and one
// of them is always off shift: only the clock sees to that.
#include "rig.h"

static struct bin {
    pthread_mutex_t lock;
    long buffers;
} fresh = {PTHREAD_MUTEX_INITIALIZER, 9}, filled = {PTHREAD_MUTEX_INITIALIZER, 0}, spent = {PTHREAD_MUTEX_INITIALIZER, 0};

static void move_buffer(struct bin *from, struct bin *to) {
    pthread_mutex_lock(&from->lock); // BUG
    pthread_mutex_lock(&to->lock);   // BUG
    if (from->buffers > 0) {
        from->buffers--;
        to->buffers++;
    }
    pthread_mutex_unlock(&to->lock);
    pthread_mutex_unlock(&from->lock);
}

static void recycle(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 50);
        int shift = (long)(clock_seconds() * 10) % 6;
        if (lane->index == 0 && shift == 0)
            move_buffer(&fresh, &filled);
        else if (lane->index == 1 && shift == 2)
            move_buffer(&filled, &spent);
        else if (lane->index == 2 && shift == 4)
            move_buffer(&spent, &fresh);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_need_lanes(3);
    rig_run_hanging(recycle, recycle);
    return rig_finish(0);
}
