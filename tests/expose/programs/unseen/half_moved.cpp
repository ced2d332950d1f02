// Stock moves between two shelves in two critical sections, and a count in between misses it.
#include "shot.h"

#include <future>
#include <mutex>
#include <unordered_map>

class Warehouse {
public:
    APART void adjust(int shelf, int by) {
        std::lock_guard<std::recursive_mutex> guard(mutex_);
        stock_[shelf] += by;
    }

    void move(int from, int to, int amount) {
#ifdef FIXED
        std::lock_guard<std::recursive_mutex> guard(mutex_);
#endif
        adjust(from, -amount);
        adjust(to, amount); // BUG
    }

    APART int total() {
        std::lock_guard<std::recursive_mutex> guard(mutex_);
        int sum = 0;
        for (auto &[shelf, amount] : stock_)
            sum += amount;
        return sum;
    }

private:
    std::recursive_mutex mutex_;
    std::unordered_map<int, int> stock_{{1, 40}, {2, 60}};
};

int main() {
    Warehouse warehouse;
    auto mover = std::async(std::launch::async, [&] { warehouse.move(1, 2, 15); });
    auto counter = std::async(std::launch::async, [&] { return compute(1500), warehouse.total(); });
    mover.get();
    return counter.get() != 100;
}
