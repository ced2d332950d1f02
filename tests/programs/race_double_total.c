// kind: race
// A metering gateway adds each reading to a floating-point total with no lock.
#include "rig.h"

static const double PULSE_KWH = 0.25;
static double delivered_kwh;

static void read_meters(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 12);
        delivered_kwh += PULSE_KWH; // BUG
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(read_meters, read_meters);
    return rig_finish(rig_total.ops - (long)(delivered_kwh / PULSE_KWH));
}
