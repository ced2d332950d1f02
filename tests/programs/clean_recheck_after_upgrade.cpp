// kind: clean
// A token bucket looks under the shared lock, and looks again under the exclusive one before it takes or refills.
#include <mutex>
#include <shared_mutex>

#include "rig.h"

class Bucket {
public:
    bool take() {
        if (level() == 0)
            return false;
        std::unique_lock hold(mutex_);
        if (tokens_ == 0)
            return false;
        tokens_--;
        return true;
    }

    void refill() {
        if (level() > 0)
            return;
        std::unique_lock hold(mutex_);
        if (tokens_ == 0)
            tokens_ = 3;
    }

    long level() {
        std::shared_lock hold(mutex_);
        return tokens_;
    }

private:
    std::shared_mutex mutex_;
    long tokens_ = 0;
};

static Bucket bucket;

static void admit(lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 20);
        if (!bucket.take())
            bucket.refill();
        expect(lane, bucket.level() >= 0);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(admit, admit);
    return rig_finish(0);
}
