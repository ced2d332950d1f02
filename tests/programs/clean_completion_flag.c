// kind: clean
// Requests live on their callers' stacks. A store with a built-in marks one as done, and its caller then copies the
// answer and clears the request for the next time, flag and all.
#include "rig.h"

struct request {
    struct request *next;
    long question;
    struct reply {
        long answer;
        int done, code;
    } reply;
};

static struct request *pending;
static int callers;

static void answer(struct lane *lane) {
    while (live() || __atomic_load_n(&callers, __ATOMIC_SEQ_CST)) {
        struct request *request = __atomic_exchange_n(&pending, NULL, __ATOMIC_ACQUIRE);
        if (!request)
            pause_us(20);
        for (struct request *next; request; request = next) {
            next = request->next;
            request->reply.answer = 3 * request->question;
            __atomic_store_n(&request->reply.done, 1, __ATOMIC_RELEASE);
        }
    }
}

static void ask(struct lane *lane) {
    __atomic_fetch_add(&callers, 1, __ATOMIC_SEQ_CST);
    while (next_op(lane)) {
        struct request request = {.question = lane->tally.ops, .next = __atomic_load_n(&pending, __ATOMIC_RELAXED)};
        while (!__atomic_compare_exchange_n(&pending, &request.next, &request, 0, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
            ;
        while (!__atomic_load_n(&request.reply.done, __ATOMIC_ACQUIRE))
            process_blocks(lane, 2);
        memcpy(lane->block, &request.reply, sizeof request.reply);
        expect(lane, request.reply.answer == 3 * request.question);
        process_blocks(lane, 20);
    }
    __atomic_fetch_sub(&callers, 1, __ATOMIC_SEQ_CST);
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(answer, ask);
    return rig_finish(0);
}
