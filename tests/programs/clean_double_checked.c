// kind: clean
// A font server rasterises glyphs on first use, by double-checked locking. Now and then it empties the cache.
#include "rig.h"

enum { GLYPHS = 4 };

static struct glyph {
    bool ready;
    int width, area;
} glyphs[GLYPHS];
static pthread_mutex_t rasteriser = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t font = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

static const struct glyph *look_up(struct lane *lane, struct glyph *glyph) {
    if (!__atomic_load_n(&glyph->ready, __ATOMIC_ACQUIRE)) {
        pthread_mutex_lock(&rasteriser);
        if (!glyph->ready) {
            glyph->width = 1 + process_blocks(lane, 3) % 40;
            glyph->area = 16 * glyph->width;
            __atomic_store_n(&glyph->ready, true, __ATOMIC_RELEASE);
        }
        pthread_mutex_unlock(&rasteriser);
    }
    return glyph;
}

static void typeset(struct lane *lane) {
    while (next_op(lane)) {
        pthread_rwlock_rdlock(&font);
        const struct glyph *glyph = look_up(lane, &glyphs[draw(lane) % GLYPHS]);
        expect(lane, glyph->width > 0 && glyph->area == 16 * glyph->width);
        pthread_rwlock_unlock(&font);
        process_blocks(lane, 10);
        if (draw(lane) % 50 == 0) {
            pthread_rwlock_wrlock(&font);
            memset(glyphs, 0, sizeof glyphs);
            pthread_rwlock_unlock(&font);
        }
    }
}

int main(int argc, char **argv) {
    rig_init(argc, argv);
    rig_run(typeset, typeset);
    return rig_finish(0);
}
