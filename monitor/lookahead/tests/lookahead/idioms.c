// Each function starts with the access that its test is about.
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

long counter, other, limit = 100, cells[8];
char text[64];
atomic_long turn, sequence;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;

long update(void) { return ++counter; }
void copy_cell(long to, long from) { cells[to] = cells[from] + 1; }
void overwrite(long value) { other = counter; counter = value; }
void update_below_limit(void) { if (counter < limit) counter++; }
void update_across_call(void) { long seen = counter; rand(); counter = seen + 1; }
void take_turn(long mine) { long seen = turn; if (seen == mine) atomic_store_explicit(&turn, seen + 1, memory_order_release); }
void swap_in(void) { long seen = turn; atomic_compare_exchange_strong(&turn, &seen, seen + 1); }
void spin(void) { while (atomic_load(&turn) == 0) continue; }

void spin_politely(void) { while (atomic_load(&turn) == 0) sched_yield(); }

void announce(void) { counter = 1; atomic_thread_fence(memory_order_seq_cst); other = limit; }
void publish(void) { counter = 1; atomic_thread_fence(memory_order_seq_cst); other = 1; }
void copy_newest(void) { other = counter; counter = cells[turn]; }

void locked(void) { pthread_mutex_lock(&lock); counter++; pthread_mutex_unlock(&lock); other++; }
void leaving(void) { counter++; pthread_mutex_unlock(&lock); other++; }
void read_locked(void) { pthread_rwlock_rdlock(&table); counter++; pthread_rwlock_unlock(&table); }
void seldom(void) { if (rand() == 123456) counter++; }
void private_work(void) { volatile long *fresh = malloc(8), local; *fresh = 1; local = *fresh; }
void copy_text(const char *from, size_t size) { memcpy(text, from, size); other = 1; }

int main(void) {}

struct job { long early, late, joined; } *volatile queued;
static void *run_job(void *argument) {
    volatile struct job *job = argument;
    job->joined = job->early + job->late;
    return NULL;
}
void start_job(void) {
    pthread_t thread;
    volatile struct job *job = malloc(sizeof *job);
    job->early = 1;
    pthread_create(&thread, NULL, run_job, (void *)job);
    job->late = 2;
    pthread_join(thread, NULL);
    job->joined = 3;
}
void queue_job(void) {
    volatile struct job *job = malloc(sizeof *job);
    job->early = 1;
    pthread_mutex_lock(&lock);
    queued = (struct job *)job;
    job->joined = 3;
    pthread_mutex_unlock(&lock);
    job->late = 2;
}
