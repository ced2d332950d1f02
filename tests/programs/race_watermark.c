// kind: race
// A stream processor keeps the newest event time by checking and then storing, so the watermark can move back.
#include "rig.h"

static struct {
    const char *topic;
    int64_t newest_ns;
} partition = {"clicks", 0};

static int64_t event_time(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static void consume(struct lane *lane) {
    int64_t previous = 0;
    while (next_op(lane)) {
        int64_t stamp = event_time();
        process_blocks(lane, 5 + draw(lane) % 20);
        int64_t newest = partition.newest_ns; // BUG
        if (stamp > newest)
            partition.newest_ns = stamp; // BUG
        expect(lane, newest >= previous);
        previous = stamp;
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(consume, consume);
    return rig_finish(0);
}
