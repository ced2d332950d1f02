// kind: benign
// An editor's plug-ins all mark the document as modified. They race, but every store writes the same constant.
#include "rig.h"

static struct document {
    char title[40];
    volatile char modified;
} *document;

static void edit(struct lane *lane) {
    while (next_op(lane)) {
        process_blocks(lane, 10);
        document->modified = 1;
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    document = zeroed(sizeof *document);
    rig_run(edit, edit);
    return rig_finish(rig_total.ops > 0 && !document->modified);
}
