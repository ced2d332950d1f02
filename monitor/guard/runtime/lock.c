// The lock of a guard. This code is copied into the target, and runs between any two of its instructions: it uses no
// library, no thread-local variable and no vector register, and it preserves every integer register but its arguments.
//
// All-zero memory is a free lock and a working guard, which is what a forked child is given.
// src/runtime.rs mirrors the layout and the modes.

typedef unsigned int u32;
typedef unsigned long u64;

#define PRESERVING __attribute__((no_caller_saved_registers))
#define INLINE static inline __attribute__((always_inline))
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
// Ordered, because a signal handler on the same thread may look at any instant.
#define STORE(place, value) (__atomic_store_n(&(place), value, __ATOMIC_RELEASE), __atomic_signal_fence(__ATOMIC_SEQ_CST))
#define SWAP(place, seen, value) __atomic_compare_exchange_n(&(place), seen, value, 0, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED)
#define COUNT(place) __atomic_add_fetch(&(place), 1, __ATOMIC_RELAXED)

enum { STRIPE_BITS = 8, BUCKET_BITS = 10, BUCKET_SIZE = 4 };
// A mode is SHARED or not, plus twice the number of slices for which one holder is waited for.
enum { SHARED = 1 };
enum { GAVE_UP = 2 };
enum {
    SPINS = 400,
    SLICE_NS = 10 * 1000 * 1000,
    // After this many sleeps a waiter keeps newcomers out.
    FAIR_SLEEPS = 4,
    // Bounds a wait that signals keep cutting short.
    MOST_SLEEPS = 2000,
    MOST_STRIKES = 8,
    // Frames further apart than this are taken to be on different stacks.
    SAME_STACK = 1 << 16,
};
// Timeouts are forgiven after this many cycles without one: about a minute.
#define FORGIVING (1ul << 37)

// The low half of a lock's state is its futex. The high half counts how often the lock was broken.
#define HOLDERS 0xffffful
#define EXCLUSIVE (1ul << 20)
#define SLEEPERS (1ul << 21)
#define URGENT (1ul << 22)
#define ERA(state) ((u32)((state) >> 32))

struct __attribute__((aligned(64))) lock {
    u64 state, passes, delayed;
};

// A thread's hold on one of the locks. `lock` is null while it is being taken or released.
struct hold {
    u64 thread, frame;
    struct lock *lock;
    u32 era, mode;
};

struct guard {
    u64 off, timeouts, unstriped, strikes, last_strike;
    struct lock locks[1 << STRIPE_BITS];
    struct hold holds[1 << BUCKET_BITS][BUCKET_SIZE];
};
_Static_assert(sizeof(struct guard) == 64 + 256 * 64 + 4096 * 32, "src/runtime.rs has the size");

INLINE long futex(struct lock *lock, long operation, u32 value, const long *timeout) {
    register const long *r10 __asm__("r10") = timeout;
    long result = 202;
    __asm__ volatile("syscall" : "+a"(result) : "D"(lock), "S"(operation), "d"(value), "r"(r10) : "rcx", "r11", "memory");
    return result;
}

INLINE void wake_one(struct lock *lock) { futex(lock, 129, 1, 0); }

// Whether the whole slice went by.
INLINE int sleep_on(struct lock *lock, u64 state) {
    long slice[2];
    slice[0] = 0;
    slice[1] = SLICE_NS;
    return futex(lock, 128, state, slice) == -110;
}

INLINE u64 this_thread(void) {
    u64 pointer;
    __asm__("mov %%fs:0, %0" : "=r"(pointer));
    return pointer;
}

INLINE u64 hash(u64 value, int bits) { return value * 0x9e3779b97f4a7c15ul >> (64 - bits); }

INLINE struct hold *bucket_of(struct guard *guard, u64 thread) {
    return guard->holds[hash(thread >> 12 ^ thread >> 23, BUCKET_BITS)];
}

INLINE struct hold *find(struct hold *bucket, u64 thread) {
    for (int i = 0; i < BUCKET_SIZE; i++)
        if (LOAD(bucket[i].thread) == thread)
            return &bucket[i];
    return 0;
}

INLINE int admits(u64 state, u32 mode) { return !(state & (mode & SHARED ? EXCLUSIVE : HOLDERS)); }
INLINE u64 taken(u64 state, u32 mode) { return (state + 1) | (mode & SHARED ? 0 : EXCLUSIVE); }

INLINE void took(struct hold *hold, struct lock *lock, u64 state, u32 mode) {
    if (mode & SHARED)
        COUNT(lock->passes);
    else
        STORE(lock->passes, LOAD(lock->passes) + 1);
    hold->era = ERA(state);
    hold->mode = mode;
    STORE(hold->lock, lock);
}

INLINE void release(struct hold *hold) {
    struct lock *lock = hold->lock;
    if (!lock)
        return;
    STORE(hold->lock, 0);
    u64 state = LOAD(lock->state), next;
    do {
        if (ERA(state) != hold->era || !(state & HOLDERS))
            return;
        next = (state & HOLDERS) == 1 ? (state - 1) & ~(EXCLUSIVE | SLEEPERS) : state - 1;
    } while (!SWAP(lock->state, &state, next));
    if (state & ~next & SLEEPERS)
        wake_one(lock);
}

INLINE void strike(struct guard *guard) {
    u64 now = __builtin_ia32_rdtsc();
    COUNT(guard->timeouts);
    if (now - LOAD(guard->last_strike) > FORGIVING)
        STORE(guard->strikes, 0);
    STORE(guard->last_strike, now);
    if (COUNT(guard->strikes) >= MOST_STRIKES)
        STORE(guard->off, GAVE_UP);
}

// Spins, then sleeps. A release hands nothing over: whoever runs takes the lock, so no convoy forms behind a thread
// that has been woken but has no CPU yet. Only URGENT makes newcomers stand back.
static PRESERVING __attribute__((noinline)) void wait_for(struct guard *guard, struct hold *hold, struct lock *lock,
                                                          u32 mode) {
    u32 patience = mode >> 1, spins = 0, sleeps = 0, slices = 0, stalled = 0, insists = 0;
    u64 passes = LOAD(lock->passes);
    while (!LOAD(guard->off)) {
        u64 state = LOAD(lock->state);
        if (admits(state, mode) && (!(state & URGENT) || sleeps || insists)) {
            // The release that woke this thread cleared SLEEPERS, though there may be more.
            if (!SWAP(lock->state, &state, (taken(state, mode) & ~URGENT) | (sleeps ? SLEEPERS : 0)))
                continue;
            took(hold, lock, state, mode);
            COUNT(lock->delayed);
            if (sleeps && mode & SHARED)
                wake_one(lock);
            return;
        }
        if (stalled >= patience || slices >= 4 * patience || sleeps >= MOST_SLEEPS) {
            // The holder has thrown, exited or blocked. In a new era its release does nothing.
            if (SWAP(lock->state, &state, (u64)(ERA(state) + 1) << 32)) {
                strike(guard);
                stalled = slices = 0;
                sleeps = 1;
            }
            continue;
        }
        int behind_readers = state & HOLDERS && !(state & EXCLUSIVE) && !(mode & SHARED);
        if ((behind_readers || sleeps >= FAIR_SLEEPS) && !(state & URGENT)) {
            insists |= SWAP(lock->state, &state, state | URGENT);
        } else if (spins++ < SPINS) {
            __builtin_ia32_pause();
        } else if (state & SLEEPERS || SWAP(lock->state, &state, state | SLEEPERS)) {
            int expired = sleep_on(lock, state | SLEEPERS);
            u64 now = LOAD(lock->passes);
            stalled = now == passes ? stalled + expired : 0;
            passes = now;
            slices += expired;
            sleeps++;
            spins = 0;
        }
    }
}

INLINE void take(struct guard *guard, struct hold *hold, struct lock *lock, u32 mode) {
    __builtin_prefetch(lock, 1);
    u64 state = LOAD(lock->state);
    if (admits(state, mode) && !(state & URGENT) && SWAP(lock->state, &state, taken(state, mode)))
        took(hold, lock, state, mode);
    else
        wait_for(guard, hold, lock, mode);
}

// Once all objects share the first lock, a thread still passes through its object's own: someone who came before the
// change may be in there.
INLINE void acquire(struct guard *guard, struct hold *hold, struct lock *lock, u32 mode) {
    take(guard, hold, lock, mode);
    if (LOAD(guard->unstriped) && lock != guard->locks) {
        release(hold);
        take(guard, hold, guard->locks, mode);
    }
}

// The thread has a hold already: from this frame, from a caller, or from a frame that was unwound.
static PRESERVING __attribute__((noinline)) void reenter(struct guard *guard, struct hold *hold, struct lock *lock,
                                                         u64 frame, u32 mode) {
    struct lock *held = hold->lock;
    int unwound = frame > hold->frame && frame - hold->frame < SAME_STACK;
    if (unwound || (held && ERA(LOAD(held->state)) != hold->era)) {
        STORE(hold->frame, frame);
    } else if (!held) {
        return;
    } else if (held != lock) {
        // Two stripes at once could form a cycle, so from now on all objects share one.
        if (!LOAD(guard->unstriped))
            STORE(guard->unstriped, 1);
        return;
    } else if (mode & SHARED || !(hold->mode & SHARED)) {
        return;
    }
    release(hold);
    acquire(guard, hold, lock, mode);
}

// `frame` is the canonical frame address of the function that the region is in. `key` is the object's address, or 0.
PRESERVING void enter(struct guard *guard, u64 frame, u64 key, u32 mode) {
    if (LOAD(guard->off))
        return;
    u64 thread = this_thread();
    struct lock *lock = &guard->locks[hash(key, STRIPE_BITS)];
    struct hold *bucket = bucket_of(guard, thread), *hold = find(bucket, thread);
    if (hold)
        return reenter(guard, hold, lock, frame, mode);
    for (u64 nobody = 0; (hold = find(bucket, 0)); nobody = 0) {
        if (SWAP(hold->thread, &nobody, thread)) {
            STORE(hold->frame, frame);
            return acquire(guard, hold, lock, mode);
        }
    }
    COUNT(guard->timeouts);
}

// Does nothing unless this frame, or one below it that was unwound, has entered.
PRESERVING void leave(struct guard *guard, u64 frame) {
    u64 thread = this_thread();
    struct hold *hold = find(bucket_of(guard, thread), thread);
    if (!hold || frame - hold->frame >= SAME_STACK)
        return;
    release(hold);
    STORE(hold->frame, 0);
    STORE(hold->thread, 0);
}
