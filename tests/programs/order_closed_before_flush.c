// kind: order
// A stream is flushed on a thread of its own, and closed after a pause that is usually long enough. The join comes later.
#include "rig.h"

struct stream {
    int descriptor;
    struct lane flusher;
};

static void *flush(void *argument) {
    struct stream *stream = argument;
    process_blocks(&stream->flusher, 80);
    expect(&stream->flusher, stream->descriptor != 0); // BUG
    return NULL;
}

static void write_streams(struct lane *lane) {
    while (next_op(lane)) {
        struct stream *stream = zeroed(sizeof *stream);
        stream->descriptor = 3;
        pthread_t thread;
        must(!pthread_create(&thread, NULL, flush, stream), "pthread_create");
        pause_us(400);
        stream->descriptor = 0; // BUG
        pthread_join(thread, NULL);
        lane->tally.failures += stream->flusher.tally.failures;
        free(stream);
        process_blocks(lane, 400);
    }
}

static void serve(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 100);
        pause_us(500);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(write_streams, serve);
    return rig_finish(0);
}
