// A correct service that starts a thread for each request and a child for each batch, and checks their answers.
// It ends after as many seconds as its argument says, with status 1 if any answer was wrong.
#include <pthread.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { AT_ONCE = 4, ROUNDS_OF_A_BATCH = 40 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static long served;

static void *serve(void *request) {
    for (int i = 0; i < 2000; i++)
        rand_r(request);
    pthread_mutex_lock(&lock);
    served++;
    pthread_mutex_unlock(&lock);
    return NULL;
}

static int batch(int rounds) {
    served = 0;
    for (int round = 0; round < rounds; round++, usleep(50000)) {
        pthread_t threads[AT_ONCE];
        unsigned requests[AT_ONCE] = {0};
        for (int i = 0; i < AT_ONCE; i++)
            pthread_create(&threads[i], NULL, serve, &requests[i]);
        for (int i = 0; i < AT_ONCE; i++)
            pthread_join(threads[i], NULL);
    }
    return served != rounds * AT_ONCE;
}

int main(int argc, char **argv) {
    int wrong = 0, status;
    for (time_t end = time(NULL) + atoi(argv[argc - 1]); time(NULL) < end; wrong |= wait(&status) < 0 || status) {
        if (!fork())
            _exit(batch(rand() % ROUNDS_OF_A_BATCH));
        wrong |= batch(rand() % ROUNDS_OF_A_BATCH);
    }
    return wrong;
}
