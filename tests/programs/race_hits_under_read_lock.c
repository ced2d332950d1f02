// kind: race
// A cache of many entries is searched under a read lock, and a hit is counted in its entry.
#include "rig.h"

enum { BUCKETS = 1024, KEYS = 4000 };

static struct entry {
    struct entry *next;
    long key, hits;
    char value[120];
} *buckets[BUCKETS];
static pthread_rwlock_t lock = PTHREAD_RWLOCK_INITIALIZER;

static void look_up(long key) {
    pthread_rwlock_rdlock(&lock);
    struct entry *entry = buckets[key % BUCKETS];
    while (entry && entry->key != key)
        entry = entry->next;
    if (entry)
        entry->hits++; // BUG
    pthread_rwlock_unlock(&lock);
}

static void serve(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 4);
        look_up(draw(lane) % KEYS);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    for (long key = 0; key < KEYS; key++) {
        struct entry *entry = zeroed(sizeof *entry);
        *entry = (struct entry){.next = buckets[key % BUCKETS], .key = key};
        buckets[key % BUCKETS] = entry;
    }
    rig_run(serve, serve);
    long hits = 0;
    for (int i = 0; i < BUCKETS; i++)
        for (struct entry *entry = buckets[i]; entry; entry = entry->next)
            hits += entry->hits;
    return rig_finish(rig_total.ops - hits);
}
