// Each function makes two accesses to `x`, or to `x` and `y`. Those in the second half are correct.
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))
#define LOCKED(statement) pthread_mutex_lock(&lock); statement; pthread_mutex_unlock(&lock)

long x, y, version, sink;
int claimed, dirty;
atomic_long counter;
atomic_int state;
pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER, outer = PTHREAD_MUTEX_INITIALIZER;

APART long get(void) { LOCKED(long seen = x); return seen; }
APART void set(long value) { LOCKED(x = value); }
APART void take(void) { LOCKED(x--); }

APART void add(long amount) { LOCKED(x += amount); }
APART long get_y(void) { LOCKED(long seen = y); return seen; }
APART void set_both(long value) { LOCKED(x = value; y = -value); sink = 0; }

char keys[][8] = {"w", "wx", "x", "y"}, wanted[8] = "x";
APART long *named(void) {
    int i = 0;
    while (strcmp(keys[i], wanted) < 0)
        i++;
    return i == 2 && strlen(keys[i]) == 1 ? &x : &y;
}

long numbers[] = {5, 6, 7}, owner = 7;
volatile int home = 2;
static inline long *keyed(long key) { if (numbers[home] != key) abort(); return &x; }

void split_update(void) { set(get() + 1); sink = 0; }
void check_then_act(void) { if (get() > 0) take(); sink = 0; }
void read_back(long value) { set(value); sink = get(); }
void read_twice(void) { sink = get(); y = get(); }
void passing_value(void) { LOCKED(x = 0; rand(); x = 1); sink = 0; }
void two_halves(long a, long b) { set(a); LOCKED(y = b); sink = 0; }
void either_way(void) { if (get() > 0) { add(-1); sink = 1; } else { add(5); rand(); } }
void two_getters(void) { long first = get(); sink = first + get_y(); }
void update_by_name(void) { LOCKED(long seen = *named()); LOCKED(*named() = seen + 1); sink = 0; }
void update_by_key(long key) { LOCKED(long seen = *keyed(key)); LOCKED(*keyed(key) = seen + 1); sink = 0; }
void update_by_shared_key(void) { LOCKED(long seen = *keyed(owner)); LOCKED(*keyed(owner) = seen + 1); sink = 0; }
void drop_then_test(void) { take(); if (get() == 0) rand(); sink = 0; }
void draw_number(void) { counter++; sink = counter; }
#define SPINNING(statement) while (atomic_exchange(&state, 1)) continue; statement; atomic_store_explicit(&state, 0, memory_order_release)
void split_under_spinlock(void) { SPINNING(long seen = x); SPINNING(x = seen + 1); sink = 0; }
void atomic_check_then_act(void) { if (counter > 0) counter--; }

void two_updates(void) { take(); take(); sink = 0; }
void checks_again(void) { if (get() > 0) { LOCKED(if (x > 0) x--); } sink = 0; }
void checks_version(void) { LOCKED(long seen = x; long at = version); LOCKED(if (version == at) x = seen + 1); sink = 0; }
void checks_mark(void) { LOCKED(long seen = x; dirty = 0); LOCKED(if (!dirty) x = seen + 1); sink = 0; }
void claims_first(void) {
    LOCKED(int mine = !claimed; if (mine) claimed = 1; long seen = x);
    if (mine) { LOCKED(x = seen + 1; claimed = 0); }
    sink = 0;
}
void takes_turns(void) {
    LOCKED(while (dirty != 0) pthread_cond_wait(&changed, &lock); long seen = x);
    LOCKED(x = seen + 1; dirty = 1);
    sink = 0;
}
void owns_in_two_states(void) {
    int idle = 0;
    if (!atomic_compare_exchange_strong(&state, &idle, 1))
        return;
    long seen = x;
    atomic_store_explicit(&state, 2, memory_order_release);
    x = seen + 1;
    atomic_store_explicit(&state, 0, memory_order_release);
}
void swaps(void) { long seen = counter; while (!atomic_compare_exchange_weak(&counter, &seen, seen + 1)) continue; }
void shows_both(void) { sink = get(); version = get_y(); }
void arrive_and_wait(void) { __atomic_fetch_add(&x, 1, __ATOMIC_SEQ_CST); while (__atomic_load_n(&x, __ATOMIC_ACQUIRE) < 4) continue; }
void still_owns(long own) {
    LOCKED(int owns = owner == own; long seen = x);
    LOCKED(if (owns && owner == own) x = seen + 1);
    sink = 0;
}
extern long slots[4] __attribute__((alias("x")));
long top = 1, head, tail;
void pops_and_pushes(void) { LOCKED(long item = slots[--top]); LOCKED(slots[top++] = item + 1); sink = 0; }
void goes_round(void) { LOCKED(long item = slots[head++ % 4]); LOCKED(slots[tail++ % 4] = item); sink = 0; }
void reads_then_publishes(void) {
    long before;
    do {
        before = __atomic_load_n(&x, __ATOMIC_ACQUIRE);
        sink = y;
    } while (__atomic_load_n(&x, __ATOMIC_ACQUIRE) != before);
    LOCKED(x++);
    sink = 0;
}
void two_counters(void) { take(); LOCKED(y += 5); sink = 0; }
void under_outer_lock(void) { pthread_mutex_lock(&outer); set(get() + 1); pthread_mutex_unlock(&outer); sink = 0; }

void nests(void) { pthread_mutex_lock(&outer); LOCKED(x++); pthread_mutex_unlock(&outer); sink = 0; }
void tries(void) { pthread_mutex_lock(&outer); if (!pthread_mutex_trylock(&lock)) pthread_mutex_unlock(&lock); pthread_mutex_unlock(&outer); sink = 0; }
void leaves(void) { LOCKED(x++); pthread_mutex_unlock(&outer); sink = 0; }
void stores_zero(void) { counter = 0; sink = 0; }

int main(void) {}
