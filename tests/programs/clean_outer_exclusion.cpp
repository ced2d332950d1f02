// kind: clean
// Two properties have a locked getter and a locked setter. Updates of one hold an outer mutex and updates of the other
// a semaphore; readers take neither.
#include <mutex>
#include <semaphore.h>

#include "rig.h"

class Property {
public:
    long get() {
        std::lock_guard hold(mutex_);
        return value_;
    }

    void set(long value) {
        std::lock_guard hold(mutex_);
        value_ = value;
    }

private:
    std::mutex mutex_;
    long value_ = 0;
};

static Property invoices, receipts;
static std::mutex invoicing;
static sem_t till;

[[gnu::noinline]] static void advance(Property &property) { property.set(property.get() + 1); }

static void sell(lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 15);
        {
            std::lock_guard transaction(invoicing);
            advance(invoices);
        }
        process_blocks(lane, 15);
        sem_wait(&till);
        advance(receipts);
        sem_post(&till);
        long paid = receipts.get();
        expect(lane, paid <= invoices.get());
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    sem_init(&till, 0, 1);
    rig_run(sell, sell);
    return rig_finish(2 * rig_total.ops - invoices.get() - receipts.get());
}
