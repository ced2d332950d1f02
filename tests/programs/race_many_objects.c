// kind: race
// A fleet tracker advances the odometers of 50,000 vehicles, chosen evenly, without taking a vehicle's lock.
#include "rig.h"

enum { FLEET = 50000 };

struct vehicle {
    pthread_mutex_t lock;
    char plate[12];
    long odometer_km;
};

static struct vehicle *fleet[FLEET];

static void track(struct lane *lane) {
    while (next_op(lane)) {
        struct vehicle *vehicle = fleet[draw(lane) % FLEET];
        process_blocks(lane, 2);
        vehicle->odometer_km++; // BUG
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    for (int i = 0; i < FLEET; i++) {
        fleet[i] = zeroed(sizeof *fleet[i]);
        pthread_mutex_init(&fleet[i]->lock, NULL);
        snprintf(fleet[i]->plate, sizeof fleet[i]->plate, "V-%05d", i);
    }
    rig_run(track, track);
    long driven = 0;
    for (int i = 0; i < FLEET; i++)
        driven += fleet[i]->odometer_km;
    return rig_finish(rig_total.ops - driven);
}
