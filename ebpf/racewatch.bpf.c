// The one BPF object. Each header holds the programs of one job.
#include "sampler.h"
#include "tasks.h"
#include "witness.h"

// The kernel offers the helpers that read a target's memory only to programs under a GPL-compatible licence.
char LICENSE[] SEC("license") = "Dual BSD/GPL";

// Naming the shared types here puts them into the generated skeleton.
const struct snapshot *snapshot_type;
const struct thread *thread_type;
const struct reflex *reflex_type;
enum probe_kind probe_kind_type;
enum stored_kind stored_kind_type;
enum record_kind record_kind_type;
enum hit_flag hit_flag_type;
enum hold_state hold_state_type;
