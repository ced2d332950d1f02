// kind: clean
// Pre-forked transcoders each increment a global and a heap word at the same addresses, in memory of their own.
#include "rig.h"

static long clips_done;
static long *frames_done;

static void transcode(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 10);
        clips_done++;
        *frames_done += 25;
    }
    expect(lane, clips_done == lane->tally.ops && *frames_done == 25 * clips_done);
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    frames_done = zeroed(sizeof *frames_done);
    rig_run_forked(transcode);
    return rig_finish(clips_done);
}
