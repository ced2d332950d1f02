// kind: race
// A slide show assigns its current std::shared_ptr while viewers copy it. The album keeps every slide alive.
#include <memory>
#include <vector>

#include "rig.h"

struct Slide {
    size_t number;
};

static std::vector<std::shared_ptr<const Slide>> album;
static std::shared_ptr<const Slide> showing;

static void advance(lane *lane) {
    while (next_op(lane)) {
        pause_us(2000);
        showing = album[draw(lane) % album.size()]; // BUG
    }
}

static void view(lane *lane) {
    while (next_op(lane)) {
        std::shared_ptr<const Slide> slide = showing; // BUG
        process_blocks(lane, 20);
        const auto &original = album[slide->number];
        expect(lane, !slide.owner_before(original) && !original.owner_before(slide));
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    for (size_t number = 0; number < 8; number++)
        album.push_back(std::make_shared<const Slide>(Slide{number}));
    showing = album[0];
    rig_run(advance, view);
    return rig_finish(0);
}
