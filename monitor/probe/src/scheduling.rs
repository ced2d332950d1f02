//! Clocks, CPUs, and the priorities and limits of racewatch's own threads.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

fn read(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// The clock that the BPF programs use.
pub fn now() -> Duration {
    read(ClockId::Monotonic)
}

pub fn thread_cpu_time() -> Duration {
    read(ClockId::ThreadCPUTime)
}

/// Makes the calling thread yield to the target, though not so far that a busy host starves it.
pub fn run_in_background() {
    let _ = rustix::process::nice(5);
}

/// Lets the calling thread run as soon as it wakes. False without the privilege for that.
pub(crate) fn run_at_once() -> bool {
    let priority: libc::c_int = 1;
    // SAFETY: the kernel's `sched_param` is this one integer, and it is only read.
    unsafe { libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, &raw const priority) == 0 }
}

pub(crate) fn online_cpus() -> std::io::Result<Vec<usize>> {
    let list = std::fs::read_to_string("/sys/devices/system/cpu/online")?;
    Ok(list.trim().split(',').filter_map(numbers_in).flatten().collect())
}

/// The kernel writes ranges as `4-7`, or as `4` alone.
pub(crate) fn numbers_in(range: &str) -> Option<std::ops::RangeInclusive<usize>> {
    let (low, high) = range.split_once('-').unwrap_or((range, range));
    Some(low.parse().ok()?..=high.parse().ok()?)
}

/// Hosts with many CPUs, and targets with many processes, need more than the usual 1,024 descriptors.
pub fn allow_all_descriptors() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Nofile).maximum;
    let current = maximum.map(|most| most.min(crate::watchdog::DESCRIPTORS as u64));
    let _ = setrlimit(Resource::Nofile, Rlimit { current, maximum });
}

/// The context switches and the busy CPU time of the whole host, since it booted.
pub fn host_totals() -> Option<(u64, Duration)> {
    let stats = <procfs::KernelStats as procfs::CurrentSI>::current().ok()?;
    Some((stats.ctxt, stats.total.user_duration() + stats.total.nice_duration() + stats.total.system_duration()))
}
