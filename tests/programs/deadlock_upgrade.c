// kind: deadlock
// A symbol table misses under its read lock and asks for the write lock without letting go. Other readers go on.
#include "rig.h"

struct symbols {
    pthread_rwlock_t lock;
    uint32_t count;
};

static struct symbols *symbols;

static void intern(struct symbols *table, uint32_t symbol) {
    pthread_rwlock_rdlock(&table->lock); // BUG
    if (symbol >= table->count) {
        pthread_rwlock_wrlock(&table->lock); // BUG
        table->count = symbol + 1;
    }
    pthread_rwlock_unlock(&table->lock);
}

static void parse(struct lane *lane) {
    while (next_op(lane))
        intern(symbols, process_blocks(lane, 40) % (lane->index == 0 && warmed_up() ? 200 : 100));
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    symbols = zeroed(sizeof *symbols);
    pthread_rwlock_init(&symbols->lock, NULL);
    symbols->count = 100;
    rig_run_hanging(parse, parse);
    return rig_finish(0);
}
