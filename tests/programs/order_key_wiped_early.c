// kind: order
// A tunnel rotates between two keys and wipes the old one at once, without waiting for packets that still use it.
#include "rig.h"

static struct key {
    uint64_t secret;
} keys[2] = {{1}, {0}};
static struct key *_Atomic current = &keys[0];

static void rotate(struct lane *lane) {
    while (next_op(lane)) {
        struct key *old = current, *fresh = &keys[old == &keys[0]];
        fresh->secret = process_blocks(lane, 300) | 1;
        current = fresh;
        old->secret = 0; // BUG
    }
}

static void encrypt(struct lane *lane) {
    while (next_op(lane)) {
        struct key *key = current;
        process_blocks(lane, 3);
        expect(lane, key->secret != 0); // BUG
        process_blocks(lane, 30);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(rotate, encrypt);
    return rig_finish(0);
}
