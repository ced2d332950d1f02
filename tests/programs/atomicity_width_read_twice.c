// kind: atomicity
// A terminal server asks for the window's width once to size a row and again to fill it. Each call locks, but a
// resize can come between them (read, remote write, read).
#include "rig.h"

static struct window {
    pthread_mutex_t lock;
    int columns;
} window = {PTHREAD_MUTEX_INITIALIZER, 80};

static int window_columns(struct window *w) {
    pthread_mutex_lock(&w->lock);
    int columns = w->columns; // BUG
    pthread_mutex_unlock(&w->lock);
    return columns;
}

static void resize(struct lane *lane) {
    while (next_op(lane)) {
        int columns = 60 + process_blocks(lane, 200) % 60; // BUG: GCC gives the store this line
        pthread_mutex_lock(&window.lock);
        window.columns = columns; // BUG
        pthread_mutex_unlock(&window.lock);
    }
}

static void paint(struct lane *lane) {
    while (next_op(lane)) {
        char row[128] = {0};
        int room = window_columns(&window); // BUG
        char glyph = 'a' + process_blocks(lane, 1) % 26;
        memset(row, glyph, window_columns(&window)); // BUG
        expect(lane, (int)strlen(row) == room);
        process_blocks(lane, 40);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(resize, paint);
    return rig_finish(0);
}
