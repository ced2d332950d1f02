// A base class stops its thread, but by then the derived part is gone: the call is to a pure virtual function.
#include "shot.h"

#include <memory>
#include <thread>

class Task {
public:
    virtual ~Task() { wait(); }
    void launch() {
        thread_ = std::thread([this] { run(); }); // BUG
    }
    void wait() {
        if (thread_.joinable())
            thread_.join();
    }

private:
    virtual void run() = 0;
    std::thread thread_;
};

class Cleanup : public Task {
public:
    ~Cleanup() override {
#ifdef FIXED
        wait();
#endif
    }

private:
    void run() override { compute(50); }
};

static APART std::unique_ptr<Task> make() { return std::make_unique<Cleanup>(); }

int main() {
    auto task = make();
    task->launch();
    usleep(20000);
}
