// kind: deadlock
// Two replicas each have a std::shared_mutex. Copying reads one and writes the other; a repair copies back.
#include <shared_mutex>
#include <mutex>
#include <vector>

#include "rig.h"

class Replica {
public:
    void copy_to(Replica &other, lane *lane) const {
        std::shared_lock reading(mutex_); // BUG
        uint32_t digest = process_blocks(lane, 20);
        std::unique_lock writing(other.mutex_); // BUG
        other.rows_ = rows_;
        other.rows_[0] = digest;
    }

private:
    mutable std::shared_mutex mutex_;
    std::vector<uint32_t> rows_ = std::vector<uint32_t>(64);
};

static Replica *primary, *standby;

static void replicate(lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 60);
        if (lane->index == 0 && warmed_up())
            standby->copy_to(*primary, lane);
        else
            primary->copy_to(*standby, lane);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    primary = new Replica;
    standby = new Replica;
    rig_run_hanging(replicate, replicate);
    return rig_finish(0);
}
