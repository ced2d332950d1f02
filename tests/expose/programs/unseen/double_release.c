// A count is decremented atomically and then read again, so both owners can see zero and free the object.
#include "shot.h"

struct image {
    _Atomic int owners;
    char *pixels;
};

static APART void release(struct image *image) {
#ifdef FIXED
    int left = --image->owners;
#else
    image->owners--;
    int left = image->owners; // BUG
#endif
    static _Atomic int freed;
    if (left == 0) {
        assert(freed++ == 0);
        free(image->pixels);
    }
}

static void *render(void *image) {
    compute(600);
    release(image);
    return NULL;
}

int main(void) {
    struct image *image = malloc(sizeof *image);
    *image = (struct image){2, malloc(64)};
    pthread_t renderer = start(render, image);
    release(image);
    pthread_join(renderer, NULL);
}
