// kind: clean
// A backup holds the volume's mutex for 3 s at a time, asleep on a timed condition wait, while every writer queues
// behind it with its own file locked.
#include "rig.h"

static pthread_mutex_t volume_lock = PTHREAD_MUTEX_INITIALIZER, tape_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t file_locks[2] = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER};
static pthread_cond_t tape_ejected = PTHREAD_COND_INITIALIZER;
static long blocks_written;

static void back_up(struct lane *lane) {
    (void)lane;
    for (pause_us(300000); live(); pause_us(300000)) {
        pthread_mutex_lock(&volume_lock);
        pthread_mutex_lock(&tape_lock);
        struct timespec written = in_us(3000000);
        while (pthread_cond_timedwait(&tape_ejected, &tape_lock, &written) == 0)
            continue;
        pthread_mutex_unlock(&tape_lock);
        pthread_mutex_unlock(&volume_lock);
    }
}

static void write_blocks(struct lane *lane) {
    while (next_op(lane)) {
        pthread_mutex_t *file = &file_locks[process_blocks(lane, 40) % 2];
        pthread_mutex_lock(file);
        pthread_mutex_lock(&volume_lock);
        blocks_written++;
        pthread_mutex_unlock(&volume_lock);
        pthread_mutex_unlock(file);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(back_up, write_blocks);
    return rig_finish(rig_total.ops - blocks_written);
}
