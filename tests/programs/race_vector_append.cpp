// kind: race
// A tracer locks its std::vector of spans to export them, but not to append. The capacity is never reached.
#include <mutex>
#include <vector>

#include "rig.h"

class Tracer {
public:
    Tracer() { spans_.reserve(1 << 16); }

    void record(uint32_t span) {
        spans_.push_back(span);    // BUG
        if (spans_.size() >= 500) // BUG
            flush();
    }

    long flush() {
        std::lock_guard<std::mutex> hold(export_lock_);
        exported_ += spans_.size(); // BUG
        spans_.clear();             // BUG
        return exported_;
    }

private:
    std::vector<uint32_t> spans_;
    std::mutex export_lock_;
    long exported_ = 0;
};

static Tracer *tracer;

static void handle(lane *lane) {
    while (next_op(lane))
        tracer->record(process_blocks(lane, 30));
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    tracer = new Tracer;
    rig_run(handle, handle);
    return rig_finish(rig_total.ops - tracer->flush());
}
