// kind: clean
// A printer's busy flag is a plain int, set and cleared with __atomic builtins under the lock. Clients peek at it
// without the lock, only to choose a printer.
#include "rig.h"

static struct printer {
    pthread_mutex_t lock;
    int busy;
    long pages;
} printers[2] = {{.lock = PTHREAD_MUTEX_INITIALIZER}, {.lock = PTHREAD_MUTEX_INITIALIZER}};

static void print(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 25);
        struct printer *printer = &printers[0];
        if (__atomic_load_n(&printer->busy, __ATOMIC_RELAXED))
            printer = &printers[1];
        pthread_mutex_lock(&printer->lock);
        __atomic_store_n(&printer->busy, 1, __ATOMIC_RELAXED);
        process_blocks(lane, 3);
        printer->pages++;
        __atomic_store_n(&printer->busy, 0, __ATOMIC_RELAXED);
        pthread_mutex_unlock(&printer->lock);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(print, print);
    return rig_finish(rig_total.ops - printers[0].pages - printers[1].pages);
}
