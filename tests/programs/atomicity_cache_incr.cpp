// kind: atomicity
// As in memcached, incr is a locked get and a locked set on a map, and loses updates.
#include <mutex>
#include <string>
#include <unordered_map>

#include "rig.h"

static struct Cache {
    std::mutex mutex;
    std::unordered_map<std::string, long> items;
    long get(const std::string &key) {
        std::lock_guard hold(mutex);
        return items[key]; // BUG
    }
    void set(const std::string &key, long value) {
        std::lock_guard hold(mutex);
        items[key] = value; // BUG
    }
    long sum() {
        long total = 0;
        for (auto &item : items)
            total += item.second;
        return total;
    }
} cache;

static void serve(lane *lane) {
    while (next_op(lane)) {
        std::string key = "hits:" + std::to_string(process_blocks(lane, 50) % 16);
        long value = cache.get(key); // BUG
        cache.set(key, value + 1); // BUG
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(serve, serve);
    return rig_finish(rig_total.ops - cache.sum());
}
