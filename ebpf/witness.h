// The witness: what happens when a thread traps on one of our debug registers.
//
// A thread is held in the handler, where it can run no instruction of its own. If a second thread
// enters the handler for the same bytes meanwhile, and one of the two accesses writes, neither has
// run anything since its access (or before it) that could order the two. Both then emit their stacks.
//
// The return value is the fuse: 1 counts against the event's PERF_EVENT_IOC_REFRESH limit.
#ifndef WITNESS_H
#define WITNESS_H

#include "tasks.h"

// After a meeting or a change the holder stays this long, so that the two threads do not resume in step.
#define PARTING_NS 25000
// A thread that has met the holder must still leave its trap before it writes, which is slow on some hypervisors.
#define ANSWER_NS 120000
#define LONGEST_HERALDED_NS 3000000
#define NEWBORN_NS 20000000
#define PAGE_OFFSET_MASK 4095

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 512);
    __type(key, struct probe_key);
    __type(value, struct probe);
} probes SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    __type(key, __u32);
    __type(value, __u32);
} reflexes SEC(".maps");

struct watch watches[MAX_WATCHES];
__u64 stray_traps;
// The CPUs on which a reflex thread preempts whatever runs, as a set of bits.
__u64 preempting_cpus[MAX_CPUS / 64];

static __always_inline __u64 low_bytes(__u64 value, __u64 size) {
    return size >= 8 ? value : value & ((1ull << (size * 8)) - 1);
}

static __always_inline long read_value(__u64 *value, __u64 address, __u64 size) {
    *value = 0;
    return bpf_probe_read_user(value, size >= 8 ? 8 : size & 7, (void *)address);
}

static __always_inline __u64 value_of(const struct registers *registers, __u64 number) {
    __u64 value = 0;
    if (number < NO_REGISTER)
        bpf_probe_read_kernel(&value, sizeof value, &registers->general[number & 15]);
    return value;
}

// Works out which bytes the instruction is about to touch, and what a store will do to them.
static __always_inline void foresee(const struct probe *probe, const struct registers *registers, struct record *hit) {
    hit->address = probe->displacement + value_of(registers, probe->base) + value_of(registers, probe->scaled) * probe->scale;
    hit->address += probe->thread_local ? registers->fs_base : 0;
    __u64 length = probe->length < NO_REGISTER ? value_of(registers, probe->length) : probe->size;
    hit->size = length < probe->size ? length : probe->size;
    if (!hit->size || read_value(&hit->value, hit->address, hit->size))
        return;
    hit->flags |= HIT_VALUE;
    if (probe->stored_kind == STORED_UNKNOWN)
        return;
    __u64 stored = probe->stored_kind == STORED_REGISTER ? value_of(registers, probe->stored) : probe->stored;
    hit->flags |= low_bytes(stored, hit->size) == hit->value ? HIT_REPEATS : HIT_CHANGES;
}

static __always_inline void call_reflex(void *context, struct record *hit, __u64 address) {
    struct reflex call = {.watch_id = hit->watch_id, .address = address, .pid = hit->pid, .tid = hit->tid};
    struct spawner *spawner = bpf_map_lookup_elem(&spawners, &hit->tid);
    if (spawner && hit->time_ns - spawner->latest_ns < NEWBORN_NS)
        call.newborn = spawner->latest_tid;
    if (bpf_perf_event_output(context, &reflexes, BPF_F_CURRENT_CPU, &call, sizeof call))
        __sync_fetch_and_add(&lost_records, 1);
}

static __always_inline bool reflex_preempts(void) {
    __u32 cpu = bpf_get_smp_processor_id();
    return cpu < MAX_CPUS && preempting_cpus[cpu / 64] >> cpu % 64 & 1;
}

// Ends the watch. From here on each of its events blows its fuse at its next trap.
static __always_inline int spend(void *context, struct watch *watch, struct record *hit) {
    if (__sync_lock_test_and_set(&watch->spent, 1))
        return 1;
    if (watch->unfused)
        call_reflex(context, hit, 0);
    hit->kind = RECORD_SPENT;
    emit(hit, BPF_RB_FORCE_WAKEUP);
    return 1;
}

// Two processes may map one page at different addresses, so between them only the offset in the
// page is compared. User space then checks that it really is one page.
static __always_inline bool overlaps(const struct claim *holder, const struct record *hit) {
    __u64 mask = holder->pid == hit->pid ? ~0ull : PAGE_OFFSET_MASK;
    __u64 theirs = holder->address & mask, ours = hit->address & mask;
    return theirs < ours + hit->size && ours < theirs + holder->size;
}

// Whether a parked holder is known to have run nothing since: it has left its CPU once, at that very place, and is not
// back. If it has run, its hold is closed.
static __always_inline bool stays_parked(struct watch *watch, __u64 hold, const struct record *hit) {
    struct task_struct *task = (void *)watch->parking.task;
    struct pt_regs *registers = (void *)watch->parking.registers;
    bool is_off = !BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu);
    __u64 switches = BPF_CORE_READ(task, nvcsw) + BPF_CORE_READ(task, nivcsw) - watch->parking.switches;
    // A thread that has ended leaves its memory to the next one that starts.
    bool is_gone = BPF_CORE_READ(task, pid) != watch->parking.pid;
    if (!is_gone && is_off && switches == 1 && BPF_CORE_READ(registers, ip) == watch->parking.ip)
        return true;
    if (is_gone || switches || watch->holder.tid == hit->tid)
        __sync_val_compare_and_swap(&watch->hold, hold, HOLD_FREE);
    return false;
}

// Joins an open hold on the same bytes. The swap succeeds only if that very hold is still open.
static __always_inline bool meet(struct watch *watch, struct record *hit, bool writes) {
    __u64 hold = *(volatile __u64 *)&watch->hold;
    barrier();
    if (hold % HOLD_STATES != HOLD_OPEN || (watch->parking.task && !stays_parked(watch, hold, hit)))
        return false;
    if (watch->holder.tid == hit->tid || !hit->size || !(writes || watch->holder.writes) || !overlaps(&watch->holder, hit))
        return false;
    hit->hold = hold / HOLD_STATES;
    return __sync_val_compare_and_swap(&watch->hold, hold, hold - HOLD_OPEN + HOLD_MET) == hold;
}

struct wait {
    __u64 until_ns;
    __u64 address;
    __u64 size; // 0 if the bytes are not polled
    __u64 value;
    __u64 changed;
    __u32 slot;
    __u32 overtaken;
};

static long wait_a_moment(__u32 round, struct wait *wait) {
    struct watch *watch = &watches[wait->slot % MAX_WATCHES];
    __u64 now = bpf_ktime_get_ns(), value;
    bool polls = wait->size && !wait->overtaken && round % 16 == 0;
    if (polls && !read_value(&value, wait->address, wait->size) && value != wait->value)
        wait->overtaken = true, wait->changed = value;
    bool met = *(volatile __u64 *)&watch->hold % HOLD_STATES == HOLD_MET;
    __u64 stay_ns = wait->size && !wait->overtaken ? ANSWER_NS : PARTING_NS;
    if ((met || wait->overtaken) && wait->until_ns > now + stay_ns)
        wait->until_ns = now + stay_ns;
    return now >= wait->until_ns;
}

// Opens a hold for the current thread, unless another one is held already or the watch has no hold left.
static __always_inline bool open_hold(struct watch *watch, struct record *hit, bool writes, __u64 stack_pointer) {
    if (hit->time_ns < watch->hold_from_ns || watch->holds >= watch->max_holds)
        return false;
    if (__sync_val_compare_and_swap(&watch->hold, HOLD_FREE, HOLD_CLAIMED) != HOLD_FREE)
        return false;
    watch->holder = (struct claim){hit->address, hit->size, stack_pointer, hit->pid, hit->tid, writes, hit->value, hit->flags};
    watch->parking.task = 0;
    __sync_lock_test_and_set(&watch->hold, ++watch->holds * HOLD_STATES + HOLD_OPEN);
    return true;
}

// Keeps the current thread in the handler for the rest of its hold.
static __always_inline void sit_out_hold(struct watch *watch, __u32 slot, struct record *hit, __u64 span_ns, bool polls) {
    struct wait wait = {
        .until_ns = hit->time_ns + span_ns,
        .address = hit->address,
        .size = polls && hit->flags & HIT_VALUE ? hit->size : 0,
        .value = hit->value,
        .slot = slot,
    };
    bpf_loop(1 << 16, wait_a_moment, &wait, 0);

    __u64 hold = __sync_lock_test_and_set(&watch->hold, HOLD_FREE);
    hit->hold = hold / HOLD_STATES;
    hit->changed = wait.changed;
    hit->flags |= HIT_HELD | (hold % HOLD_STATES == HOLD_MET ? HIT_COLLIDED : 0) | (wait.overtaken ? HIT_OVERTAKEN : 0);
    __sync_fetch_and_add(&watch->held_ns, bpf_ktime_get_ns() - hit->time_ns);
}

// Between a herald and its echo a thread runs its access and nothing that synchronises, so all that time counts as
// one hold. The herald returns at once, since its call reaches the reflex thread only when interrupts are on again.
static __always_inline void herald(void *context, struct watch *watch, struct record *hit, bool writes, __u64 stack_pointer, bool parks) {
    if (watch->hold != HOLD_FREE && watch->holder.tid == hit->tid) {
        // It is back without its echo, as when a signal handler has switched stacks. The hold is void.
        watch->holder.tid = 0;
    } else if (hit->size && open_hold(watch, hit, writes, stack_pointer)) {
        if (watch->holds >= watch->max_holds)
            watch->deadline_ns = hit->time_ns + LONGEST_HERALDED_NS;
        if (!parks)
            call_reflex(context, hit, hit->address);
    }
}

// Lets the reflex thread preempt the holder on its way out of this trap. The hold then lasts for as long as the scheduler
// runs others, so it also catches a partner that waits for this very CPU.
static __always_inline void park(void *context, struct watch *watch, struct record *hit, struct task_struct *task) {
    hit->hold = watch->hold / HOLD_STATES;
    hit->flags |= HIT_HELD | HIT_PARKED;
    emit_snapshot(hit, STACK_CHUNKS, BPF_RB_NO_WAKEUP);
    watch->parking = (struct parking){0, bpf_task_pt_regs(task), hit->ip, task->nvcsw + task->nivcsw, task->pid};
    __sync_lock_test_and_set(&watch->parking.task, (__u64)task);
    call_reflex(context, hit, hit->address);
}

static long is_past(__u32 round, __u64 *until_ns) {
    return bpf_ktime_get_ns() >= *until_ns;
}

// A writer that has caught up with a parked reader may be about to free what that one has read. It gives back the lead.
static __always_inline void let_holder_ahead(struct watch *watch, struct record *hit) {
    __u64 until_ns = hit->time_ns + watch->hold_ns;
    bpf_loop(1 << 16, is_past, &until_ns, 0);
    __sync_fetch_and_add(&watch->held_ns, watch->hold_ns);
}

static __always_inline bool is_on_holders_stack(struct watch *watch, struct record *hit, __u64 stack_pointer) {
    return watch->holder.pid == hit->pid && stack_pointer - watch->holder.stack_pointer + 128 <= 256;
}

// An echo counts only for the thread, and the stack, that has just come through the herald.
static __always_inline bool echoes(struct watch *watch, struct record *hit, __u64 stack_pointer) {
    if (watch->holder.tid != hit->tid || !is_on_holders_stack(watch, hit, stack_pointer))
        return false;
    if (watch->hold == HOLD_FREE || watch->parking.task)
        return false;
    hit->address = watch->holder.address;
    hit->size = watch->holder.size;
    hit->value = watch->holder.value;
    hit->flags |= watch->holder.flags & HIT_VALUE;
    return true;
}

SEC("perf_event")
int on_trap(struct perf_context *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct probe_key key = {.address = context->addr, .pid = process_of(task)};
    const struct probe *probe = bpf_map_lookup_elem(&probes, &key);
    if (!probe) {
        __sync_fetch_and_add(&stray_traps, 1);
        return 1;
    }
    __u32 slot = probe->slot % MAX_WATCHES;
    struct watch *watch = &watches[slot];
    struct registers registers;
    read_registers(task, &registers);
    struct record hit = {.kind = RECORD_HIT, .watch_id = probe->watch_id, .index = probe->index, .ip = registers.ip};
    describe(&hit, task, key.pid);

    __u64 traps = __sync_fetch_and_add(&watch->traps, 1) + 1;
    if (watch->id != probe->watch_id || watch->spent)
        return 1;
    __u64 stack_pointer = registers.general[4];
    bool is_echo = probe->kind == PROBE_ECHO && echoes(watch, &hit, stack_pointer);
    if (hit.time_ns > watch->deadline_ns && !is_echo)
        return spend(context, watch, &hit);

    bool writes = probe->writes, holds = probe->holds, last = traps >= watch->max_traps;
    if (probe->kind == PROBE_DATA) {
        hit.address = key.address;
        hit.size = 1;
        holds = hit.ip == probe->hold_ip;
        writes |= holds;
    } else if (probe->kind == PROBE_SITE || probe->kind == PROBE_HERALD) {
        foresee(probe, &registers, &hit);
    }
    if (hit.flags & HIT_VALUE) {
        hit.value_class = hit.value ? 1 + hit.value % 63 : 0;
        holds = probe->holds >> hit.value_class & 1;
    }

    bool preempts = reflex_preempts(), parks = preempts && watch->parks;
    // After a herald, a signal can move a goroutine to another thread and back. It must not meet itself there.
    if (watch->hold != HOLD_FREE && watch->holder.tid != hit.tid && is_on_holders_stack(watch, &hit, stack_pointer))
        watch->holder.tid = 0;
    else if (!is_echo && meet(watch, &hit, writes))
        hit.flags |= HIT_COLLIDED;
    else if (probe->kind == PROBE_HERALD)
        herald(context, watch, &hit, writes, stack_pointer, parks);
    else if (is_echo && parks)
        park(context, watch, &hit, task);
    else if (is_echo || (hit.size && holds && open_hold(watch, &hit, writes, stack_pointer)))
        sit_out_hold(watch, slot, &hit, is_echo && preempts ? PARTING_NS : watch->hold_ns, !is_echo || probe->polls);
    if (hit.flags & HIT_PARKED)
        return watch->hold % HOLD_STATES == HOLD_MET ? spend(context, watch, &hit) : 0;

    if (hit.flags & HIT_COLLIDED && watch->parking.task && !watch->holder.writes)
        let_holder_ahead(watch, &hit);

    bool first_overtaken = hit.flags & HIT_OVERTAKEN && !__sync_lock_test_and_set(&watch->overtaken, 1);
    if (hit.flags & HIT_COLLIDED || first_overtaken || traps <= watch->seeds)
        emit_snapshot(&hit, STACK_CHUNKS, BPF_RB_NO_WAKEUP);
    else if (hit.size)
        emit(&hit, BPF_RB_NO_WAKEUP);

    if (hit.flags & HIT_HELD && (hit.flags & HIT_COLLIDED || watch->holds >= watch->max_holds))
        last = true;
    // The side that joined a hold leaves it to the holder to end the watch, so that both stacks are out by then.
    if (hit.flags & HIT_COLLIDED && !(hit.flags & HIT_HELD) && !watch->parking.task)
        return 1;
    // A parked holder is out of the handler, and its stack is out already.
    if (watch->parking.task)
        last |= hit.flags & HIT_COLLIDED || (watch->hold == HOLD_FREE && watch->holds >= watch->max_holds);
    // So does any other thread while a hold is open. The held one keeps its events for its echo.
    if (last && watch->hold != HOLD_FREE && !watch->parking.task)
        return watch->holder.tid != hit.tid;
    return last ? spend(context, watch, &hit) : 0;
}

#endif
