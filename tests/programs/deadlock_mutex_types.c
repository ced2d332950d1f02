// kind: deadlock
// An audio engine's mixer (recursive mutex), device (priority inheritance) and plug-in list (error checking) each
// call the next with their own lock held. No mutex type notices a cycle through the other two.
#include "rig.h"

static pthread_mutex_t mixer, device, plugins;

static void init_mutex(pthread_mutex_t *mutex, int type, int protocol) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, type);
    pthread_mutexattr_setprotocol(&attributes, protocol);
#ifdef ROBUST
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
#endif
    pthread_mutex_init(mutex, &attributes);
}

static void write_period(void) {
    pthread_mutex_lock(&mixer); // BUG
    pause_us(300);
    pthread_mutex_lock(&device); // BUG
    pthread_mutex_unlock(&device);
    pthread_mutex_unlock(&mixer);
}

static void mix(struct lane *lane) {
    pthread_mutex_lock(&mixer); // BUG
    process_blocks(lane, 10);
    write_period();
    pthread_mutex_unlock(&mixer);
}

static void announce_rate(void) {
    pthread_mutex_lock(&device); // BUG
    pause_us(300);
    pthread_mutex_lock(&plugins); // BUG
    pthread_mutex_unlock(&plugins);
    pthread_mutex_unlock(&device);
}

static void insert_plugin(void) {
    pthread_mutex_lock(&plugins); // BUG
    pause_us(300);
    pthread_mutex_lock(&mixer); // BUG
    pthread_mutex_unlock(&mixer);
    pthread_mutex_unlock(&plugins);
}

static void play(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 30);
        if (lane->index == 0)
            mix(lane);
        else if (lane->index == 1)
            announce_rate();
        else if (lane->index == 2 && warmed_up())
            insert_plugin();
        else
            pause_us(500);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_need_lanes(3);
    init_mutex(&mixer, PTHREAD_MUTEX_RECURSIVE, PTHREAD_PRIO_NONE);
    init_mutex(&device, PTHREAD_MUTEX_NORMAL, PTHREAD_PRIO_INHERIT);
    init_mutex(&plugins, PTHREAD_MUTEX_ERRORCHECK, PTHREAD_PRIO_NONE);
    rig_run_hanging(play, play);
    return rig_finish(0);
}
