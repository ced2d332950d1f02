// kind: clean
// Pairs of cells are locked whichever way round they are named: one grid by address, the other by std::scoped_lock.
#include <functional>
#include <mutex>

#include "rig.h"

struct Cell {
    std::mutex mutex;
    long heat = 0;
};

static Cell coarse[3], fine[3];

static void conduct(Cell &from, Cell &to) {
    from.heat--;
    to.heat++;
}

static void conduct_by_address(Cell &from, Cell &to) {
    bool ascending = std::less<Cell *>()(&from, &to);
    std::lock_guard lower((ascending ? from : to).mutex);
    std::lock_guard upper((ascending ? to : from).mutex);
    conduct(from, to);
}

static void conduct_scoped(Cell &from, Cell &to) {
    std::scoped_lock both(from.mutex, to.mutex);
    conduct(from, to);
}

static void simulate(lane *lane) {
    while (next_op(lane)) {
        int from = process_blocks(lane, 15) % 3, to = (from + 1 + draw(lane) % 2) % 3;
        conduct_by_address(coarse[from], coarse[to]);
        conduct_scoped(fine[from], fine[to]);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(simulate, simulate);
    long heat = 0;
    for (int i = 0; i < 3; i++)
        heat += coarse[i].heat + fine[i].heat;
    return rig_finish(heat);
}
