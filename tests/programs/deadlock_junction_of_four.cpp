// kind: deadlock
// A vehicle crosses a junction by locking the quadrant ahead and then the next. Once the fourth road opens, four
// vehicles block each other, and the inspectors of the first quadrant queue behind them.
#include <mutex>

#include "rig.h"

struct Quadrant {
    std::mutex mutex;
    long crossings = 0;
};

static Quadrant *junction;

static void cross(lane *lane, Quadrant &near, Quadrant &far) {
    std::unique_lock entered(near.mutex); // BUG
    pause_us(500);
    std::unique_lock leaving(far.mutex); // BUG
    far.crossings += process_blocks(lane, 2) & 1;
}

static void inspect(lane *lane) {
    process_blocks(lane, 50);
    pause_us(1000);
    std::lock_guard hold(junction[0].mutex);
    expect(lane, junction[0].crossings >= 0);
}

static void drive(lane *lane) {
    int road = lane->index;
    while (next_op(lane)) {
        if (road >= 4)
            inspect(lane);
        else if (road < 3 || warmed_up())
            cross(lane, junction[road], junction[(road + 1) % 4]);
        else
            pause_us(1000);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_need_lanes(7);
    junction = new Quadrant[4];
    rig_run_hanging(drive, drive);
    return rig_finish(0);
}
