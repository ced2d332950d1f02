// kind: race
// A drone's navigator publishes its position by assigning a struct, and the controllers copy it whole.
#include "rig.h"

struct fix {
    double position[3], velocity[3];
};

struct fix latest;

static __attribute__((noinline)) struct fix dead_reckon(double time) {
    return (struct fix){{time, 2 * time, 3 * time}, {-time, -2 * time, -3 * time}};
}

static __attribute__((noinline)) bool plausible(const struct fix *fix) {
    struct fix expected = dead_reckon(fix->position[0]);
    return memcmp(fix, &expected, sizeof expected) == 0;
}

static void navigate(struct lane *lane) {
    while (next_op(lane)) {
        struct fix fix = dead_reckon(process_blocks(lane, 60));
        latest = fix; // BUG
    }
}

static void steer(struct lane *lane) {
    while (next_op(lane)) {
        struct fix fix = latest; // BUG
        process_blocks(lane, 15);
        expect(lane, plausible(&fix));
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    latest = dead_reckon(1);
    rig_run(navigate, steer);
    return rig_finish(0);
}
