// kind: clean
// A renderer shares tiles through a Chase-Lev deque of plain words: the owner works at the bottom, thieves at the top.
#include "rig.h"

enum { SLOTS = 64 };

static long top, bottom, tiles[SLOTS];
static long unrendered; // the sum of the tiles pushed and not yet taken

static bool claim(long index) {
    return __atomic_compare_exchange_n(&top, &index, index + 1, false, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static bool push(long tile) {
    long end = __atomic_load_n(&bottom, __ATOMIC_RELAXED);
    if (end - __atomic_load_n(&top, __ATOMIC_ACQUIRE) >= SLOTS)
        return false;
    __atomic_store_n(&tiles[end % SLOTS], tile, __ATOMIC_RELAXED);
    __atomic_store_n(&bottom, end + 1, __ATOMIC_RELEASE);
    return true;
}

static long pop(void) {
    long last = __atomic_load_n(&bottom, __ATOMIC_RELAXED) - 1;
    __atomic_store_n(&bottom, last, __ATOMIC_RELAXED);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    long first = __atomic_load_n(&top, __ATOMIC_RELAXED);
    if (first < last)
        return __atomic_load_n(&tiles[last % SLOTS], __ATOMIC_RELAXED);
    long tile = first == last && claim(first) ? __atomic_load_n(&tiles[last % SLOTS], __ATOMIC_RELAXED) : 0;
    __atomic_store_n(&bottom, last + 1, __ATOMIC_RELAXED);
    return tile;
}

static long steal(void) {
    long first = __atomic_load_n(&top, __ATOMIC_ACQUIRE);
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (first >= __atomic_load_n(&bottom, __ATOMIC_ACQUIRE))
        return 0;
    long tile = __atomic_load_n(&tiles[first % SLOTS], __ATOMIC_RELAXED);
    return claim(first) ? tile : 0;
}

static void own(struct lane *lane) {
    long balance = 0;
    while (next_op(lane)) {
        for (int split = draw(lane) % 5; split > 0; split--) {
            long tile = 1 + draw(lane) % 1000;
            balance += push(tile) ? tile : 0;
        }
        balance -= pop();
        process_blocks(lane, 10);
    }
    for (long tile; (tile = pop());)
        balance -= tile;
    __atomic_fetch_add(&unrendered, balance, __ATOMIC_RELAXED);
}

static void help(struct lane *lane) {
    long taken = 0;
    while (next_op(lane)) {
        taken += steal();
        process_blocks(lane, 10);
    }
    __atomic_fetch_sub(&unrendered, taken, __ATOMIC_RELAXED);
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(own, help);
    return rig_finish(unrendered != 0);
}
