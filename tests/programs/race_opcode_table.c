// kind: race
// A print server interprets jobs through a table of handlers. The one that ejects a page forgets the printer's lock.
#include "rig.h"

struct printer {
    pthread_mutex_t lock;
    long toner_used;
    uint32_t pages;
};

struct job {
    struct lane *lane;
    struct printer *printer;
    long pages;
};

static void set_text(struct job *job) { process_blocks(job->lane, 2); }

static void fill_shape(struct job *job) {
    uint32_t area = process_blocks(job->lane, 6);
    pthread_mutex_lock(&job->printer->lock);
    job->printer->toner_used += area % 100;
    pthread_mutex_unlock(&job->printer->lock);
}

static void eject_page(struct job *job) {
    job->pages++;
    job->printer->pages++; // BUG
}

static void (*handlers[32])(struct job *);
static struct printer *printer;
static _Atomic long pages_billed;

static void interpret(struct lane *lane) {
    struct job job = {lane, printer, 0};
    while (next_op(lane))
        handlers[draw(lane) % 32](&job);
    pages_billed += job.pages;
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    printer = zeroed(sizeof *printer);
    pthread_mutex_init(&printer->lock, NULL);
    for (int opcode = 0; opcode < 32; opcode++)
        handlers[opcode] = opcode == 12 ? eject_page : opcode % 4 ? set_text : fill_shape;
    rig_run(interpret, interpret);
    return rig_finish(pages_billed - printer->pages);
}
