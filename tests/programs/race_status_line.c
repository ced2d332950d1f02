// kind: race
// One thread keeps a status line up to date, and the others measure it. Both accesses are the C library's.
#include "rig.h"

static char status[96] = "batch 0";

static void report(struct lane *lane) {
    while (next_op(lane)) {
        pause_us(5000);
        snprintf(status, sizeof status, "batch %ld", lane->tally.ops); // BUG
    }
}

static void serve(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 30);
        expect(lane, strlen(status) > 6); // BUG
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(report, serve);
    return rig_finish(0);
}
