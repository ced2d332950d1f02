// kind: atomicity
// A utility adds each reading to one of three meters on the heap, through an inlined getter and setter that each take
// a std::mutex. The total is a double (read, remote write, write).
#include <memory>
#include <mutex>
#include <vector>

#include "rig.h"

class Meter {
public:
    double kilowatt_hours() const {
        std::lock_guard hold(mutex_);
        return total_; // BUG
    }

    void set_kilowatt_hours(double total) {
        std::lock_guard hold(mutex_);
        total_ = total; // BUG
    }

private:
    mutable std::mutex mutex_;
    double total_ = 0;
};

static std::vector<std::unique_ptr<Meter>> meters;
static constexpr double reading = 0.25;

static void collect(lane *lane) {
    while (next_op(lane)) {
        Meter &meter = *meters[process_blocks(lane, 30) % meters.size()];
        meter.set_kilowatt_hours(meter.kilowatt_hours() + reading); // BUG
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    for (int i = 0; i < 3; i++)
        meters.push_back(std::make_unique<Meter>());
    rig_run(collect, collect);
    double billed = 0;
    for (auto &meter : meters)
        billed += meter->kilowatt_hours();
    return rig_finish(rig_total.ops - static_cast<long>(billed / reading));
}
