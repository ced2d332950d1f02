// kind: clean
// An update claims a record in the section that reads it, and stores the result in a second one. Others read it
// meanwhile, and try again later if they find it claimed.
#include "rig.h"

static struct {
    pthread_mutex_t lock;
    long renders;
    bool claimed;
} tile = {.lock = PTHREAD_MUTEX_INITIALIZER};

static bool render(struct lane *lane) {
    pthread_mutex_lock(&tile.lock);
    long renders = tile.renders;
    bool taken = tile.claimed;
    tile.claimed = true;
    pthread_mutex_unlock(&tile.lock);
    expect(lane, renders >= 0);
    if (taken)
        return false;
    process_blocks(lane, 3);
    pthread_mutex_lock(&tile.lock);
    tile.renders = renders + 1;
    tile.claimed = false;
    pthread_mutex_unlock(&tile.lock);
    return true;
}

static void serve(struct lane *lane) {
    while (next_op(lane)) {
        do
            process_blocks(lane, 25);
        while (!render(lane));
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(serve, serve);
    return rig_finish(rig_total.ops - tile.renders);
}
