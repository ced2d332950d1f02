// kind: atomicity
// A router replaces a route by withdrawing it and announcing the new one. Both steps lock, and a packet that comes
// between them finds no route (write, remote read, write).
#include <array>
#include <mutex>

#include "rig.h"

class RoutingTable {
public:
    RoutingTable() { next_hop_.fill(1); }

    void withdraw(size_t prefix) {
        std::lock_guard hold(mutex_);
        next_hop_[prefix] = 0; // BUG
    }

    void announce(size_t prefix, uint32_t hop) {
        std::lock_guard hold(mutex_);
        next_hop_[prefix] = hop; // BUG
    }

    uint32_t look_up(size_t prefix) {
        std::lock_guard hold(mutex_);
        return next_hop_[prefix]; // BUG
    }

    static constexpr size_t prefixes = 4;

private:
    std::mutex mutex_;
    std::array<uint32_t, prefixes> next_hop_;
};

static RoutingTable table;

static void follow_updates(lane *lane) {
    while (next_op(lane)) {
        size_t prefix = process_blocks(lane, 100) % RoutingTable::prefixes;
        table.withdraw(prefix);                              // BUG
        table.announce(prefix, process_blocks(lane, 2) | 1); // BUG
    }
}

static void forward(lane *lane) {
    while (next_op(lane))
        expect(lane, table.look_up(process_blocks(lane, 25) % RoutingTable::prefixes) != 0); // BUG
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(follow_updates, forward);
    return rig_finish(0);
}
