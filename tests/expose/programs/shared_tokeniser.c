// Two threads use `strtok`, whose state lies in the C library: the program's own code shows no shared access.
#include "shot.h"

#ifdef FIXED
#define strtok(text, separators) strtok_r(text, separators, &rest)
#endif

static void *count_fields(void *effort) {
    char line[] = "a,b,c", *rest __attribute__((unused));
    long fields = 0;
    compute((long)effort);
    for (char *field = strtok(line, ","); field; field = strtok(NULL, ",")) // BUG
        fields++;
    return (void *)fields;
}

int main(void) {
    void *first, *second;
    pthread_t other = start(count_fields, (void *)1500);
    first = count_fields((void *)10);
    pthread_join(other, &second);
    return first != (void *)3 || second != (void *)3;
}
