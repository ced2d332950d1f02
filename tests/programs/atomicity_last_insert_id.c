// kind: atomicity
// Handlers share one thread-safe database handle. Each inserts a row and then asks for the last row's key, which may
// by then be another handler's (write, remote write, read).
#include "rig.h"

struct database {
    pthread_mutex_t lock;
    long rows;
    uint64_t last_key;
};

static struct database *orders;

static __attribute__((noinline)) void db_insert(struct database *db, uint64_t key) {
    pthread_mutex_lock(&db->lock);
    db->rows++;
    db->last_key = key; // BUG
    pthread_mutex_unlock(&db->lock);
}

static __attribute__((noinline)) uint64_t db_last_key(struct database *db) {
    pthread_mutex_lock(&db->lock);
    uint64_t key = db->last_key; // BUG
    pthread_mutex_unlock(&db->lock);
    return key;
}

static void place_orders(struct lane *lane) {
    while (next_op(lane)) {
        uint64_t key = (uint64_t)process_blocks(lane, 40) << 8 | lane->index;
        db_insert(orders, key);                   // BUG
        expect(lane, db_last_key(orders) == key); // BUG
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    orders = zeroed(sizeof *orders);
    pthread_mutex_init(&orders->lock, NULL);
    rig_run(place_orders, place_orders);
    return rig_finish(rig_total.ops - orders->rows);
}
