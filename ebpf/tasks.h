// Following processes and threads. It runs when any task of the host starts or ends, but never on a context switch or at
// each system call: a hook there would tax the whole host. The scheduler's own counters are read instead.
#ifndef TASKS_H
#define TASKS_H

#include "common.h"

#define TASK_INTERRUPTIBLE 1

struct spawner {
    __u64 count;
    __u64 latest_ns;
    __u64 latest_tid;
};

// The threads that each thread has started.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, 1024);
    __type(key, __u32);
    __type(value, struct spawner);
} spawners SEC(".maps");

__u64 births;
__u64 lost_births;

SEC("tp_btf/sched_process_fork")
int on_fork(__u64 *arguments) {
    struct task_struct *parent = (void *)arguments[0], *child = (void *)arguments[1];
    __u32 pid = process_of(parent);
    if (!bpf_map_lookup_elem(&targets, &pid))
        return 0;
    if (child->tgid != parent->tgid) {
        __u32 born = process_of(child);
        __sync_fetch_and_add(bpf_map_update_elem(&targets, &born, &pid, BPF_ANY) ? &lost_births : &births, 1);
        return 0;
    }
    __u32 tid = id_of(parent);
    struct spawner *known = bpf_map_lookup_elem(&spawners, &tid);
    struct spawner now = {known ? known->count + 1 : 1, bpf_ktime_get_ns(), id_of(child)};
    if (known)
        *known = now;
    else
        bpf_map_update_elem(&spawners, &tid, &now, BPF_ANY);
    return 0;
}

// A process leaves the targets before its id can be given to another.
SEC("tp_btf/sched_process_exit")
int on_exit(__u64 *arguments) {
    struct task_struct *task = (void *)arguments[0];
    __u32 pid = process_of(task);
    if (bpf_map_lookup_elem(&targets, &pid) && task->signal->live.counter == 0)
        bpf_map_delete_elem(&targets, &pid);
    return 0;
}

// Lists the threads of one process, without stopping any.
SEC("iter/task")
int list_threads(struct bpf_iter__task *context) {
    struct task_struct *task = context->task;
    if (!task)
        return 0;
    if (!pid_namespace) {
        struct task_struct *reader = bpf_get_current_task_btf();
        namespace_level = reader->thread_pid->level;
        struct upid *number = number_at(reader, namespace_level);
        pid_namespace = (__u64)BPF_CORE_READ(number, ns);
    }
    struct mm_struct *mm = task->mm;
    if (!mm)
        return 0;
    struct thread thread = {
        .runtime_ns = task->se.sum_exec_runtime,
        .switches = task->nvcsw + task->nivcsw,
        .past_switches = task->signal->nvcsw + task->signal->nivcsw,
        .exec_id = task->self_exec_id,
        .layout = mm->exec_vm,
        .call = task->__state & TASK_INTERRUPTIBLE ? ((struct pt_regs *)bpf_task_pt_regs(task))->orig_ax : NO_CALL,
        .tid = id_of(task),
    };
    thread.own_tid = thread.tid;
    if (namespace_level != task->thread_pid->level) {
        struct upid *own = number_at(task, task->thread_pid->level);
        thread.own_tid = BPF_CORE_READ(own, nr);
    }
    thread.is_youngest = task->thread_node.next == &task->signal->thread_head;
    __builtin_memcpy(thread.name, task->comm, sizeof thread.name);
    struct spawner *spawner = bpf_map_lookup_elem(&spawners, &thread.tid);
    thread.spawned = spawner ? spawner->count : 0;
    read_registers(task, &thread.registers);
    bpf_seq_write(context->meta->seq, &thread, sizeof thread);
    return 0;
}

#endif
