// Samples of what the targets are doing.
//
// Clock samples ride on timer interrupts that the kernel takes anyway, chiefly the scheduler's tick,
// so they add no interrupt to any CPU and come in proportion to the CPU time that a target uses.
#ifndef SAMPLER_H
#define SAMPLER_H

#include "common.h"

#define SAMPLE_CHUNKS 6
#define LONGEST_TICK_NS 10000000
#define INTERRUPT_FRAMES 12

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, 1);
    __type(key, __u32);
    __type(value, __u64);
} last_timer SEC(".maps");

__s64 samples_wanted;
__u64 slowed_threads; // bit tid % 64 is set for each thread that has a data watchpoint armed
__u64 sampling_ns;
__u64 slow_copy_ns;
__u64 precise_interrupts;

// Whether `code` starts with `rep movs` or `rep stos`.
static __always_inline bool is_string_copy(__u32 code) {
    __u8 opcode = (code >> 8 & 0xf0) == 0x40 ? code >> 16 : code >> 8;
    return (code & 0xff) == 0xf3 && (opcode == 0xa4 || opcode == 0xa5 || opcode == 0xaa || opcode == 0xab);
}

static __always_inline bool interrupted_a_string_copy(void *context, struct task_struct *task) {
    __u64 frames[INTERRUPT_FRAMES] = {};
    __u32 code = 0;
    bpf_probe_read_user(&code, sizeof code, (void *)((struct pt_regs *)bpf_task_pt_regs(task))->ip);
    bool found = is_string_copy(code);
    bpf_get_stack(context, frames, sizeof frames, 0);
    for (int i = 0; i < INTERRUPT_FRAMES && !found && frames[i]; i++)
        found = !bpf_probe_read_kernel(&code, sizeof code, (void *)frames[i]) && is_string_copy(code);
    return found;
}

SEC("tp_btf/hrtimer_expire_entry")
int on_timer(void *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 pid = process_of(task), zero = 0;
    if (!bpf_map_lookup_elem(&targets, &pid))
        return 0;
    __u64 *last = bpf_map_lookup_elem(&last_timer, &zero);
    if (!last)
        return 0;
    __u64 now = bpf_ktime_get_ns(), since = now - *last;
    // A program with many timers of its own must not pay for each.
    if (since < LONGEST_TICK_NS / 16)
        return 0;
    *last = now;

    // Any armed data watchpoint makes string instructions many times slower, in the kernel too.
    // The share of interrupts that land on one is the share of time that goes there.
    if (slowed_threads && slowed_threads >> id_of(task) % 64 & 1 && interrupted_a_string_copy(context, task))
        __sync_fetch_and_add(&slow_copy_ns, since < LONGEST_TICK_NS ? since : LONGEST_TICK_NS);

    if (samples_wanted > 0) {
        bool is_last = __sync_fetch_and_add(&samples_wanted, -1) <= 1;
        struct record sample = {.kind = RECORD_SAMPLE};
        describe(&sample, task, pid);
        emit_snapshot(&sample, SAMPLE_CHUNKS, is_last ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
    }
    __sync_fetch_and_add(&sampling_ns, bpf_ktime_get_ns() - now);
    return 0;
}

// A PMU sample that names an instruction and the data address that it used.
SEC("perf_event")
int on_precise_sample(struct perf_context *context) {
    struct task_struct *task = bpf_get_current_task_btf();
    __u32 pid = process_of(task);
    __sync_fetch_and_add(&precise_interrupts, 1);
    if (!bpf_map_lookup_elem(&targets, &pid))
        return 0;
    struct record sample = {.kind = RECORD_PRECISE, .ip = context->registers[16], .address = context->addr};
    if ((__s64)sample.address <= 0 || (__s64)sample.ip <= 0)
        return 0;
    describe(&sample, task, pid);
    emit(&sample, BPF_RB_NO_WAKEUP);
    return 0;
}

#endif
