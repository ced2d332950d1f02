// kind: order
// A sensor's base class registers it for sampling before the derived constructor has set its scale. Sensors live in a
// ring of slots, and the registry's mutex keeps a slot from being reused while it is read.
#include <mutex>
#include <new>

#include "rig.h"

struct Sensor;
static std::mutex registry_mutex;
static Sensor *newest;

struct Sensor {
    Sensor() {
        std::lock_guard hold(registry_mutex);
        scale = 0;
        newest = this;
    }

    uint32_t scale;
};

struct Thermometer : Sensor {
    explicit Thermometer(lane *lane) {
        scale = process_blocks(lane, 2) | 1; // BUG
    }
};

static void plug_in(lane *lane) {
    auto *slots = static_cast<Thermometer *>(zeroed(4 * sizeof(Thermometer)));
    while (next_op(lane)) {
        new (&slots[lane->tally.ops % 4]) Thermometer(lane);
        process_blocks(lane, 80);
    }
}

static void sample(lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 30);
        std::lock_guard hold(registry_mutex);
        if (newest)
            expect(lane, newest->scale != 0); // BUG
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(plug_in, sample);
    return rig_finish(0);
}
