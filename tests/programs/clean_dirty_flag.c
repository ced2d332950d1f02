// kind: clean
// A compactor copies a size, works unlocked and stores a value made from the copy, but only if no writer has set the
// dirty flag meanwhile.
#include "rig.h"

static struct {
    pthread_mutex_t lock;
    long live_records, archived;
    bool dirty;
} store = {.lock = PTHREAD_MUTEX_INITIALIZER};

static void compact(struct lane *lane) {
    while (live()) {
        pthread_mutex_lock(&store.lock);
        long records = store.live_records;
        store.dirty = false;
        pthread_mutex_unlock(&store.lock);
        long batch = process_blocks(lane, 8) % 4;
        pthread_mutex_lock(&store.lock);
        if (!store.dirty && records >= batch) {
            store.live_records = records - batch;
            store.archived += batch;
        }
        pthread_mutex_unlock(&store.lock);
        process_blocks(lane, 20);
    }
}

static void insert(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 40);
        pthread_mutex_lock(&store.lock);
        store.live_records++;
        store.dirty = true;
        pthread_mutex_unlock(&store.lock);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(compact, insert);
    return rig_finish(rig_total.ops - store.live_records - store.archived);
}
