// The few kernel types and fields that the programs read. libbpf finds their offsets in the
// running kernel's BTF when it loads them, so no vmlinux.h is needed.
#ifndef KERNEL_H
#define KERNEL_H

#include <linux/bpf.h>
#include <stdbool.h>

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs {
    unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, flags, sp;
};

struct list_head {
    struct list_head *next;
};

struct pid_namespace;

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    atomic_t live;
    struct list_head thread_head;
    unsigned long nvcsw, nivcsw;
};

struct mm_struct {
    unsigned long exec_vm;
};

struct sched_entity {
    __u64 sum_exec_runtime;
};

struct thread_struct {
    unsigned long fsbase;
};

struct task_struct {
    unsigned int __state;
    int on_cpu;
    int pid, tgid;
    struct sched_entity se;
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct list_head thread_node;
    struct signal_struct *signal;
    unsigned long nvcsw, nivcsw;
    __u64 self_exec_id;
    char comm[16];
    struct thread_struct thread;
};

struct seq_file;

struct bpf_iter_meta {
    struct seq_file *seq;
};

struct bpf_iter__task {
    struct bpf_iter_meta *meta;
    struct task_struct *task;
};

#pragma clang attribute pop

// The context of a perf_event program. Its layout is ABI.
struct perf_context {
    __u64 registers[21];
    __u64 sample_period;
    __u64 addr;
};

#endif
