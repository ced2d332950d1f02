// kind: order
// A new thread reads the id of its task, which its creator fills in only after starting it. The service is nearly idle,
// so the new thread mostly waits for its creator's CPU.
#include "rig.h"

struct task {
    long id;
    bool knew_id;
};

static void *run_task(void *argument) {
    struct task *task = argument;
    task->knew_id = task->id != 0; // BUG
    return NULL;
}

static void launch(struct lane *lane) {
    while (next_op(lane)) {
        struct task *task = zeroed(sizeof *task);
        pthread_t thread;
        must(pthread_create(&thread, NULL, run_task, task) == 0, "pthread_create");
        process_blocks(lane, 5);
        task->id = lane->tally.ops; // BUG
        pthread_join(thread, NULL);
        expect(lane, task->knew_id);
        free(task);
        pause_us(1000);
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(launch, launch);
    return rig_finish(0);
}
