// kind: race
// An archiver files recordings by the hour with gmtime, whose result lives in one buffer inside libc.
#include "rig.h"

static void archive(struct lane *lane) {
    while (next_op(lane)) {
        time_t recorded = 1500000000 + process_blocks(lane, 25) % 100000000;
        const struct tm *when = gmtime(&recorded); // BUG
        char folder[16];
        strftime(folder, sizeof folder, "%H/%M", when); // BUG
        expect(lane, atoi(folder) == recorded / 3600 % 24);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(archive, archive);
    return rig_finish(0);
}
