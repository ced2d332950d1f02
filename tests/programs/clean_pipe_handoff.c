// kind: clean
// Scanners send a pointer to a parcel down a pipe, and the sorter hands it back by a semaphore. No field has a lock.
#include "rig.h"

#include <semaphore.h>

struct parcel {
    uint32_t postcode, chute;
    long handlings;
    sem_t sorted;
};

static int belt[2];
static struct parcel parcels[MOST_LANES];

static void put_on_belt(struct parcel *parcel) {
    must(write(belt[1], &parcel, sizeof parcel) == sizeof parcel, "write");
}

// A scanner's last parcel is NULL.
static void sort(struct lane *lane) {
    for (int scanners = lane_count - 1; scanners > 0;) {
        struct parcel *parcel;
        must(read(belt[0], &parcel, sizeof parcel) == sizeof parcel, "read");
        if (!parcel) {
            scanners--;
            continue;
        }
        process_blocks(lane, 5);
        parcel->chute = parcel->postcode % 97;
        parcel->handlings++;
        sem_post(&parcel->sorted);
    }
}

static void scan(struct lane *lane) {
    struct parcel *parcel = &parcels[lane->index];
    while (next_op(lane)) {
        parcel->postcode = process_blocks(lane, 25);
        parcel->handlings++;
        put_on_belt(parcel);
        while (sem_wait(&parcel->sorted) != 0)
            continue;
        expect(lane, parcel->chute == parcel->postcode % 97 && parcel->handlings == 2 * lane->tally.ops);
    }
    put_on_belt(NULL);
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    must(pipe(belt) == 0, "pipe");
    for (int i = 0; i < lane_count; i++)
        sem_init(&parcels[i].sorted, 0, 0);
    rig_run(sort, scan);
    return rig_finish(0);
}
