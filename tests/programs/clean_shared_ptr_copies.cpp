// kind: clean
// A route planner shares timetables by std::shared_ptr and std::weak_ptr. libstdc++ keeps their counts in plain ints,
// and reads them with ordinary loads while other threads change them.
#include <memory>
#include <numeric>
#include <vector>

#include "rig.h"

struct Timetable {
    std::vector<long> departures;
    explicit Timetable(long offset) : departures(16, offset) {}
};

static std::shared_ptr<const Timetable> current = std::make_shared<const Timetable>(0);

static void plan(lane *lane) {
    std::weak_ptr<const Timetable> cached;
    while (next_op(lane)) {
        auto timetable = cached.lock();
        if (!timetable || draw(lane) % 8 == 0)
            cached = timetable = std::atomic_load(&current);
        uint32_t delay = process_blocks(lane, 10);
        const auto &times = timetable->departures;
        expect(lane, std::accumulate(times.begin(), times.end(), 0L) == 16 * times.front());
        if (draw(lane) % 200 == 0)
            std::atomic_store(&current, std::make_shared<const Timetable>(delay));
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(plan, plan);
    return rig_finish(0);
}
