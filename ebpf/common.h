// What every program needs: the chosen processes, thread ids, and the way out to user space.
#ifndef COMMON_H
#define COMMON_H

#include "kernel.h"
#include "shared.h"

// The chosen processes. Every program that runs for the whole host looks here first.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 4096);
    __type(key, __u32);
    __type(value, __u32);
} targets SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, 1 << 20);
} records SEC(".maps");

// racewatch's PID namespace, and how deep it is nested. All ids are given as that namespace numbers them.
__u64 pid_namespace;
__u64 namespace_level;
__u64 lost_records;

// A task's id in one of the namespaces that it is in, and that namespace. None deeper than its own.
static __always_inline struct upid *number_at(struct task_struct *task, __u64 level) {
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    if (BPF_CORE_READ(pid, level) < level)
        return 0;
    return (void *)pid + bpf_core_field_offset(struct pid, numbers) + level * bpf_core_type_size(struct upid);
}

// 0 for a task outside our namespace. One in another container may have a target's id there.
static __always_inline __u32 id_of(struct task_struct *task) {
    if (!namespace_level)
        return task->pid;
    struct upid *number = number_at(task, namespace_level);
    return number && (__u64)BPF_CORE_READ(number, ns) == pid_namespace ? BPF_CORE_READ(number, nr) : 0;
}

static __always_inline __u32 process_of(struct task_struct *task) {
    return namespace_level ? id_of(task->group_leader) : task->tgid;
}

static __always_inline void read_registers(struct task_struct *task, struct registers *to) {
    struct pt_regs *from = (struct pt_regs *)bpf_task_pt_regs(task);
    __u64 *r = to->general;
    r[0] = from->ax, r[1] = from->cx, r[2] = from->dx, r[3] = from->bx;
    r[4] = from->sp, r[5] = from->bp, r[6] = from->si, r[7] = from->di;
    r[8] = from->r8, r[9] = from->r9, r[10] = from->r10, r[11] = from->r11;
    r[12] = from->r12, r[13] = from->r13, r[14] = from->r14, r[15] = from->r15;
    to->ip = from->ip;
    to->flags = from->flags;
    to->fs_base = task->thread.fsbase;
}

static __always_inline void describe(struct record *record, struct task_struct *task, __u32 pid) {
    record->time_ns = bpf_ktime_get_ns();
    record->pid = pid;
    record->tid = id_of(task);
    record->exec_id = task->self_exec_id;
}

static __always_inline void emit(struct record *record, __u64 wakeup) {
    if (bpf_ringbuf_output(&records, record, sizeof *record, wakeup))
        __sync_fetch_and_add(&lost_records, 1);
}

// Emits `record` with the current thread's registers and up to `chunks` chunks of its stack.
static __always_inline void emit_snapshot(struct record *record, __u32 chunks, __u64 wakeup) {
    struct snapshot *snapshot = bpf_ringbuf_reserve(&records, sizeof *snapshot + STACK_CHUNKS * STACK_CHUNK, 0);
    if (!snapshot) {
        __sync_fetch_and_add(&lost_records, 1);
        return;
    }
    snapshot->record = *record;
    read_registers(bpf_get_current_task_btf(), &snapshot->registers);
    bpf_get_current_comm(snapshot->name, sizeof snapshot->name);
    // Aligned chunks never straddle a page, so the copy ends exactly where the stack does.
    __u64 start = snapshot->registers.general[4] & ~(__u64)(STACK_CHUNK - 1), size = 0;
    for (; size < chunks * STACK_CHUNK; size += STACK_CHUNK)
        if (bpf_probe_read_user((__u8 *)(snapshot + 1) + size, STACK_CHUNK, (void *)(start + size)))
            break;
    snapshot->stack_start = start;
    snapshot->stack_size = size;
    bpf_ringbuf_submit(snapshot, wakeup);
}

#endif
