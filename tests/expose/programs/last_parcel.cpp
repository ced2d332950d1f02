// flags: -O0
// `empty` and `pop` each lock, but nothing is held from one to the other. A debug build.
#include "shot.h"

#include <deque>
#include <mutex>
#include <stdexcept>
#include <thread>

class Belt {
public:
    explicit Belt(int parcels) : parcels_(parcels, 1) {}

    bool empty() {
        std::lock_guard<std::mutex> guard(mutex_);
        return parcels_.empty();
    }

    void pop() {
        std::lock_guard<std::mutex> guard(mutex_);
#ifdef FIXED
        if (parcels_.empty())
            return;
#endif
        if (parcels_.empty())
            throw std::logic_error("nothing to pop");
        parcels_.pop_front();
    }

private:
    std::mutex mutex_;
    std::deque<int> parcels_;
};

int main() {
    Belt belt(1);
    auto unload = [&belt](int effort) {
        compute(effort);
        if (!belt.empty()) // BUG
            belt.pop();
    };
    std::thread early(unload, 10), late(unload, 900);
    early.join();
    late.join();
}
