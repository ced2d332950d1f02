// kind: race
// Turnstile processes count visitors in one shared file, which each maps at an address of its own.
#include "rig.h"

#include <sys/mman.h>

struct venue {
    char name[200];
    long visitors;
};

static int venue_file;

static struct venue *map_venue(int slot) {
    size_t page = sysconf(_SC_PAGESIZE);
    char *room = mmap(NULL, (MOST_LANES + 1) * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    must(room != MAP_FAILED, "mmap");
    void *venue = mmap(room + slot * page, page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, venue_file, 0);
    must(venue != MAP_FAILED, "mmap");
    return venue;
}

static void admit(struct lane *lane) {
    struct venue *venue = map_venue(lane->index);
    while (next_op(lane)) {
        process_blocks(lane, 20);
        venue->visitors++; // BUG
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    venue_file = memfd_create("venue", 0);
    must(venue_file >= 0 && ftruncate(venue_file, sizeof(struct venue)) == 0, "memfd_create");
    rig_run_forked(admit);
    return rig_finish(rig_total.ops - map_venue(MOST_LANES)->visitors);
}
