// kind: clean
// A name that never changes lies between two counters under a lock. String functions load all three at once, and at
// the end of a page they start ahead of the name.
#include "rig.h"

static struct queue {
    long taken;
    char name[8];
    long given;
} *queues[2];
static _Alignas(4096) char page[4096];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void serve(struct lane *lane) {
    while (next_op(lane)) {
        struct queue *queue = queues[draw(lane) % 2];
        expect(lane, strlen(queue->name) == 4 && !strcmp(queue->name, queues[0]->name) && !strchr(queue->name, '/'));
        process_blocks(lane, 4);
        pthread_mutex_lock(&lock);
        queue->taken++, queue->given++;
        pthread_mutex_unlock(&lock);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    for (int i = 0; i < 2; i++) {
        queues[i] = (struct queue *)(page + i * (sizeof page - 32));
        strcpy(queues[i]->name, "mail");
    }
    rig_run(serve, serve);
    return rig_finish(rig_total.ops - queues[0]->given - queues[1]->given);
}
