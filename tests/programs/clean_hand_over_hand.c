// kind: clean
// A list is walked hand over hand, and a walk may swap the next two nodes. Over time each pair of nodes is locked in
// both orders, but always in the list's order of the moment.
#include "rig.h"

enum { NODES = 5 };

static struct node {
    pthread_mutex_t lock;
    struct node *next;
    long visits;
} nodes[NODES];

// With `before` and `first` locked. Returns the node that now follows `before`, locked in place of `first`.
static struct node *swap_with_next(struct node *before, struct node *first) {
    struct node *second = first->next;
    pthread_mutex_lock(&second->lock);
    first->next = second->next;
    second->next = first;
    before->next = second;
    pthread_mutex_unlock(&first->lock);
    return second;
}

static void walk(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 30);
        struct node *at = &nodes[0];
        pthread_mutex_lock(&at->lock);
        while (at->next) {
            struct node *next = at->next;
            pthread_mutex_lock(&next->lock);
            if (next->next && draw(lane) % 64 == 0)
                next = swap_with_next(at, next);
            pthread_mutex_unlock(&at->lock);
            at = next;
            at->visits++;
        }
        pthread_mutex_unlock(&at->lock);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    for (int i = 0; i < NODES; i++) {
        pthread_mutex_init(&nodes[i].lock, NULL);
        nodes[i].next = i + 1 < NODES ? &nodes[i + 1] : NULL;
    }
    rig_run(walk, walk);
    return rig_finish(rig_total.ops - nodes[1].visits);
}
