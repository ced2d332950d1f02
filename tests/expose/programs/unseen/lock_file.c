// Two threads each create a lock file unless it is there. What they share is the file system.
#include "shot.h"

#include <fcntl.h>

static char path[64];

static void *claim(void *effort) {
    compute((long)effort);
    if (access(path, F_OK) == 0)
        return NULL;
#ifdef FIXED
    return (void *)(long)(open(path, O_CREAT | O_EXCL | O_WRONLY, 0600) >= 0);
#else
    return (void *)(long)(open(path, O_CREAT | O_WRONLY, 0600) >= 0); // BUG
#endif
}

int main(void) {
    void *first, *second;
    char folder[] = "/dev/shm/lock_file.XXXXXX";
    snprintf(path, sizeof path, "%s/lock", mkdtemp(folder));
    pthread_t early = start(claim, (void *)10), late = start(claim, (void *)6000);
    pthread_join(early, &first);
    pthread_join(late, &second);
    unlink(path);
    rmdir(folder);
    return first && second;
}
