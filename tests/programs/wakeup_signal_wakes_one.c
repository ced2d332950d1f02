// kind: lost-wakeup
// Subscribers wait for a licence to be renewed. The renewal signals where it should broadcast, so all but one of them
// sleep on although what they wait for has come.
#include "rig.h"

static pthread_mutex_t licence_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t renewed = PTHREAD_COND_INITIALIZER;
static bool valid = true;

static void renew(struct lane *lane) {
    while (live() && !warmed_up())
        pause_us(1000);
    pthread_mutex_lock(&licence_lock);
    valid = false;
    pthread_mutex_unlock(&licence_lock);
    pause_us(50000);
    pthread_mutex_lock(&licence_lock);
    valid = true;                  // BUG
    pthread_cond_signal(&renewed); // BUG
    pthread_mutex_unlock(&licence_lock);
    while (next_op(lane))
        pause_us(1000);
}

static void play(struct lane *lane) {
    while (next_op(lane)) {
        pthread_mutex_lock(&licence_lock);
        while (!valid)
            pthread_cond_wait(&renewed, &licence_lock); // BUG
        pthread_mutex_unlock(&licence_lock);
        process_blocks(lane, 50);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_need_lanes(3);
    rig_run_hanging(renew, play);
    return rig_finish(0);
}
