// kind: clean
// Two migrations lock a schema and its data in opposite orders. The dispatcher, several calls above, runs one at a time.
#include <functional>
#include <mutex>
#include <vector>

#include "rig.h"

static std::mutex admin_mutex, schema_mutex, data_mutex;
static long columns, cells;

[[gnu::noinline]] static void add_column() {
    std::lock_guard schema(schema_mutex);
    std::lock_guard data(data_mutex);
    columns++;
    cells++;
}

[[gnu::noinline]] static void drop_column() {
    std::lock_guard data(data_mutex);
    std::lock_guard schema(schema_mutex);
    cells--;
    columns--;
}

static const std::vector<std::function<void()>> migrations = {add_column, drop_column};

[[gnu::noinline]] static void apply(lane *lane, size_t migration) {
    migrations[migration]();
    process_blocks(lane, 1);
}

[[gnu::noinline]] static void plan(lane *lane) {
    apply(lane, process_blocks(lane, 2) % migrations.size());
    process_blocks(lane, 1);
}

static void dispatch(lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 40);
        {
            std::lock_guard data(data_mutex);
            expect(lane, cells == columns);
        }
        std::lock_guard admin(admin_mutex);
        plan(lane);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(dispatch, dispatch);
    return rig_finish(0);
}
