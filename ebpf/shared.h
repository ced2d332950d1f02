// The types that the BPF programs share with monitor/probe, which reads them from the generated skeleton.
#ifndef SHARED_H
#define SHARED_H

#define MAX_WATCHES 16
#define MAX_CPUS 1024
#define NO_REGISTER 16
#define NO_CALL (~0ull)
#define STACK_CHUNK 1024
#define STACK_CHUNKS 32

struct registers {
    __u64 general[16]; // in the order of their encoding: rax, rcx, rdx, rbx, rsp, ...
    __u64 ip;
    __u64 flags;
    __u64 fs_base;
};

enum probe_kind {
    PROBE_SITE,   // execute breakpoint: the access is about to happen
    PROBE_DATA,   // data watchpoint on one byte: the access has just happened
    PROBE_HERALD, // execute breakpoint before a rare access: asks for the other threads to be armed
    PROBE_ECHO,   // execute breakpoint right after the herald's access: holds
    PROBE_SCOUT,  // execute breakpoint that only yields a snapshot
};

enum stored_kind { STORED_UNKNOWN, STORED_REGISTER, STORED_CONSTANT };

struct probe_key {
    __u64 address; // as set in the debug register
    __u64 pid;
};

// What a trap at one address means.
struct probe {
    __u64 watch_id;
    __u64 displacement;
    __u64 stored;  // a register's number or a constant, as stored_kind says
    __u64 hold_ip; // data: the one instruction pointer at which to hold; the access before it writes
    __u64 holds;   // site: the classes of values at which to hold. If the bytes cannot be read, any will do.
    __u32 slot;    // index of the watch's state
    __u32 index;   // position among the watch's probes
    __u32 size;
    __u8 kind;
    __u8 base;
    __u8 scaled;
    __u8 scale;
    __u8 length; // a register that holds the size, of which `size` is then the limit
    __u8 stored_kind;
    __u8 writes;
    __u8 polls; // echo: the herald's instruction leaves the bytes alone, so any change is another thread's
    __u32 thread_local; // the thread pointer is added to the address
};

enum hold_state { HOLD_FREE, HOLD_CLAIMED, HOLD_OPEN, HOLD_MET, HOLD_STATES };

// The thread that is being held.
struct claim {
    __u64 address;
    __u64 size;
    __u64 stack_pointer;
    __u64 pid;
    __u64 tid;
    __u64 writes;
    __u64 value;
    __u64 flags;
};

// Where the holder was left to be preempted.
struct parking {
    __u64 task; // 0 while the holder is not parked
    __u64 registers;
    __u64 ip;
    __u64 switches;
    __u64 pid;
};

struct watch {
    __u64 id;
    __u64 deadline_ns;
    __u64 hold_from_ns; // no holds while threads are still being armed
    __u64 hold_ns;
    __u64 max_traps;
    __u64 max_holds;
    __u64 seeds;   // this many traps yield a snapshot to look ahead from
    __u64 unfused; // inherited events have no fuse, so the reflex thread must cut them off
    __u64 parks;   // a heralded thread is to be preempted after its access, and not before it
    __u64 traps;
    __u64 holds;
    __u64 held_ns;
    __u64 spent;
    __u64 hold; // a hold_state, and above it the number of the hold
    __u64 overtaken;
    struct claim holder;
    struct parking parking;
};

enum record_kind { RECORD_HIT, RECORD_SAMPLE, RECORD_PRECISE, RECORD_SPENT };

enum hit_flag {
    HIT_HELD = 1,
    HIT_OVERTAKEN = 2, // the bytes changed while the thread stood before its access
    HIT_COLLIDED = 4,
    HIT_CHANGES = 8,  // the store is about to change the bytes
    HIT_REPEATS = 16, // the store is about to write what is there already
    HIT_VALUE = 32,   // `value` is what the bytes held on arrival
    HIT_PARKED = 64,  // its hold has only begun, so it may yet be one side of a collision
};

struct record {
    __u64 watch_id;
    __u64 time_ns;
    __u64 ip;
    __u64 address;
    __u64 size;
    __u64 value;
    __u64 changed; // the first other value that they held while the thread was overtaken
    __u64 hold;    // the two sides of one collision carry the same number
    __u64 exec_id; // changes at every exec
    __u32 kind;
    __u32 index;
    __u32 flags;
    __u32 pid;
    __u32 tid;
    __u32 value_class; // 0 for zero, and one of 63 others for the rest
};

// A record with the thread's state. STACK_CHUNKS chunks of stack follow it, of which `stack_size` bytes are filled.
struct snapshot {
    struct record record;
    struct registers registers;
    __u64 stack_start;
    __u64 stack_size;
    __u8 name[16];
};

// A call to the reflex thread: keep `tid` waiting and arm the late probes at `address` or, if that is 0, disarm the watch.
struct reflex {
    __u64 watch_id;
    __u64 address;
    __u32 pid;
    __u32 tid;
    __u64 newborn; // a thread that `tid` has only just started, or 0
};

struct thread {
    struct registers registers; // as at its last entry into the kernel
    __u64 runtime_ns;
    __u64 switches;
    __u64 past_switches; // of the process's threads that have exited
    __u64 spawned;
    __u64 exec_id;
    __u64 layout; // changes when code is mapped or unmapped
    __u64 call;   // the system call that it sleeps in, or NO_CALL
    __u64 is_youngest;
    __u32 tid;
    __u32 own_tid; // as its own PID namespace numbers it, and as locks name their owner
    __u8 name[16];
};

#endif
