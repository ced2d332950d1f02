// kind: deadlock
// A document notifies its view with its own mutex held, and the view repaints from the document with the view's held.
// The two acquisitions of each thread are several calls apart, behind a virtual call and a std::function.
#include <functional>
#include <mutex>
#include <vector>

#include "rig.h"

struct Observer {
    virtual void changed(uint32_t revision) = 0;
};

class Document {
public:
    void observe(Observer *observer) { observers_.push_back(observer); }

    [[gnu::noinline]] void edit(lane *lane) {
        std::lock_guard hold(mutex_); // BUG
        commit(process_blocks(lane, 10));
    }

    [[gnu::noinline]] uint32_t revision() {
        std::lock_guard hold(mutex_); // BUG
        return revision_;
    }

private:
    [[gnu::noinline]] void commit(uint32_t revision) {
        revision_ = revision;
        for (Observer *observer : observers_)
            observer->changed(revision);
    }

    std::mutex mutex_;
    std::vector<Observer *> observers_;
    uint32_t revision_ = 0;
};

class View : public Observer {
public:
    explicit View(std::function<uint32_t()> source) : source_(std::move(source)) {}

    void changed(uint32_t revision) override {
        std::lock_guard hold(mutex_); // BUG
        stale_ = revision != shown_;
    }

    [[gnu::noinline]] void repaint(lane *lane) {
        std::lock_guard hold(mutex_); // BUG
        if (stale_)
            lay_out(lane);
        stale_ = false;
    }

private:
    [[gnu::noinline]] void lay_out(lane *lane) {
        process_blocks(lane, 10);
        shown_ = source_();
    }

    std::mutex mutex_;
    std::function<uint32_t()> source_;
    uint32_t shown_ = 0;
    bool stale_ = false;
};

static Document *document;
static View *view;

static void interact(lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 40);
        if (lane->index == 0 && warmed_up())
            view->repaint(lane);
        else
            document->edit(lane);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    document = new Document;
    view = new View([] { return document->revision(); });
    document->observe(view);
    rig_run_hanging(interact, interact);
    return rig_finish(0);
}
