// kind: atomicity
// A modem bank finds an idle line in one critical section and seizes it in another, so two calls can get one line.
#include "rig.h"

static pthread_mutex_t bank_lock = PTHREAD_MUTEX_INITIALIZER;
static int caller_on[MOST_LANES]; // 0 when the line is idle

static int find_idle_line(void) {
    int line = 0;
    pthread_mutex_lock(&bank_lock);
    while (caller_on[line]) // BUG
        line++;
    pthread_mutex_unlock(&bank_lock);
    return line;
}

static void seize(int line, int caller) {
    pthread_mutex_lock(&bank_lock);
    caller_on[line] = caller; // BUG
    pthread_mutex_unlock(&bank_lock);
}

static bool hang_up(int line, int caller) {
    pthread_mutex_lock(&bank_lock);
    bool mine = caller_on[line] == caller; // BUG
    if (mine)
        caller_on[line] = 0; // BUG
    pthread_mutex_unlock(&bank_lock);
    return mine;
}

static void dial(struct lane *lane) {
    int caller = lane->index + 1;
    while (next_op(lane)) {
        process_blocks(lane, 20 + draw(lane) % 20);
        int line = find_idle_line(); // BUG
        seize(line, caller);         // BUG
        process_blocks(lane, 5);
        expect(lane, hang_up(line, caller));
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(dial, dial);
    return rig_finish(0);
}
