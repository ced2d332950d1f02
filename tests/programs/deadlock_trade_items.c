// kind: deadlock
// Players trade by locking their own bag and then the other's. Nothing else is wrong, and nothing waits for a warm-up:
// nearly every run hangs within moments, and one in which the nestings never overlap has no failure.
#include "rig.h"

enum { PLAYERS = 3 };

static struct bag {
    pthread_mutex_t lock;
    long coins;
} bags[PLAYERS];

static __attribute__((noinline)) void trade(struct lane *lane, struct bag *seller, struct bag *buyer) {
    pthread_mutex_lock(&seller->lock); // BUG
    long price = process_blocks(lane, 1) % 10;
    pthread_mutex_lock(&buyer->lock); // BUG
    buyer->coins -= price;
    seller->coins += price;
    pthread_mutex_unlock(&buyer->lock);
    pthread_mutex_unlock(&seller->lock);
}

static void play(struct lane *lane) {
    while (next_op(lane)) {
        int seller = process_blocks(lane, 30) % PLAYERS;
        trade(lane, &bags[seller], &bags[(seller + 1 + draw(lane) % (PLAYERS - 1)) % PLAYERS]);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    for (int i = 0; i < PLAYERS; i++)
        pthread_mutex_init(&bags[i].lock, NULL);
    rig_run_hanging(play, play);
    long minted = 0;
    for (int i = 0; i < PLAYERS; i++)
        minted += bags[i].coins;
    return rig_finish(minted);
}
