// kind: atomicity
// A depot moves a parcel off the shelf in one critical section and into the van in the next. A stocktake adds the two
// under the lock, and can miss the parcel.
#include "rig.h"

enum { PARCELS = 1000 };

static struct {
    pthread_mutex_t lock;
    long on_shelf, in_van;
} depot = {PTHREAD_MUTEX_INITIALIZER, PARCELS, 0};

static void take_stock(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 60);
        pthread_mutex_lock(&depot.lock);
        long counted = depot.on_shelf + depot.in_van; // BUG
        pthread_mutex_unlock(&depot.lock);
        expect(lane, counted == PARCELS);
    }
}

static void load_and_unload(struct lane *lane) {
    for (long parcels = 1; next_op(lane); parcels = -parcels) {
        process_blocks(lane, 30);
        pthread_mutex_lock(&depot.lock);
        depot.on_shelf -= parcels; // BUG
        pthread_mutex_unlock(&depot.lock);
        process_blocks(lane, 1);
        pthread_mutex_lock(&depot.lock);
        depot.in_van += parcels; // BUG
        pthread_mutex_unlock(&depot.lock);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(take_stock, load_and_unload);
    return rig_finish(0);
}
