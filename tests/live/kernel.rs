//! The kernel behaviour that safety rests on, tested in this very process.

use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use racewatch_model::{Addr, Aim, Pid, Probe, Thread, Tid, Watch, WatchId};
use racewatch_probe::{Kernel, Process, Record, pmu};

use crate::support::*;

static WATCHED: AtomicU8 = AtomicU8::new(0);

fn touch(times: u32) {
    (0..times).for_each(|_| black_box(&WATCHED).store(1, Relaxed));
}

/// On this thread's writes to `WATCHED`.
fn watch(traps: u32, inherit: bool) -> Watch {
    let us = Thread { pid: Pid(std::process::id()), tid: Tid(rustix::thread::gettid().as_raw_pid() as u32) };
    let aim = Aim::Data { address: Addr(WATCHED.as_ptr() as u64), writes_only: true, hold_after: None };
    let probes = vec![Probe { aim, threads: vec![us], inherited: if inherit { vec![us] } else { vec![] } }];
    Watch { id: WatchId(1), probes, window: Duration::from_secs(100), traps, holds: 0, seeds: 0 }
}

/// How often `action` traps under a watch that allows `traps`.
fn traps_of(traps: u32, inherit: bool, action: impl FnOnce()) -> u64 {
    traps_under(&Kernel::start().unwrap(), &watch(traps, inherit), action)
}

fn traps_under(kernel: &Kernel, watch: &Watch, action: impl FnOnce()) -> u64 {
    kernel.arm(watch, &|_, _| None).unwrap();
    action();
    let usage = kernel.disarm(watch.id).unwrap();
    assert_eq!(kernel.disarm(watch.id), None);
    usage.traps
}

#[test]
#[ignore = "needs root"]
fn the_fuse_bounds_traps_with_no_help_from_user_space() {
    assert_eq!(traps_of(10, false, || touch(100_000)), 10);
}

#[test]
#[ignore = "needs root"]
fn an_inherited_event_reaches_new_threads_and_is_cut_off() {
    let traps = traps_of(10, true, || thread::spawn(|| touch(1_000_000)).join().unwrap());
    assert!((10..100_000).contains(&traps), "{traps}");
}

#[test]
#[ignore = "needs root"]
fn the_watchdog_disarms_what_a_silent_monitor_has_armed() {
    let traps = traps_of(1000, false, || {
        touch(5);
        thread::sleep(Duration::from_millis(2000));
        touch(100);
    });
    assert_eq!(traps, 5);
}

/// A forked child shares all its code and addresses with the target, and would inherit more than any other process.
#[test]
#[ignore = "needs root"]
#[allow(unsafe_code)]
fn another_process_takes_no_trap() {
    let mut bystander = Command::new("true");
    let touch_first = || {
        touch(1000);
        Ok(())
    };
    // SAFETY: between `fork` and `exec` the child only stores to an atomic.
    unsafe { bystander.pre_exec(touch_first) };
    let traps = traps_of(10_000, true, || {
        succeed(&mut bystander);
        touch(3);
    });
    assert_eq!(traps, 3);
}

#[test]
#[ignore = "needs root"]
fn records_that_do_not_fit_are_counted() {
    let (kernel, traps) = (Kernel::start().unwrap(), 2000);
    // Each seed brings a stack with it.
    assert_eq!(traps_under(&kernel, &Watch { seeds: traps, ..watch(traps, false) }, || touch(traps - 1)), 1999);
    let (arrived, lost) = (kernel.records().len() as u64, kernel.counters().lost_records);
    assert!(lost > 0 && arrived + lost == 1999, "{arrived} arrived and {lost} were lost");
}

#[test]
#[ignore = "needs root"]
fn thousands_of_attachments_leave_no_descriptor_behind() {
    let (kernel, sleeper) = (Kernel::start().unwrap(), Started::spawn(Command::new("sleep").arg("300")));
    let (pid, open) = (Pid(sleeper.0.id()), || std::fs::read_dir("/proc/self/fd").unwrap().count());
    let before = open();
    for _ in 0..3000 {
        let (process, mut states) = (Process::open(pid).unwrap(), Vec::new());
        kernel.follow(pid).unwrap().read(&mut states).unwrap();
        assert!(states.len() == 1 && process.root().is_ok());
        assert_eq!(traps_under(&kernel, &watch(10, false), || touch(1)), 1);
        kernel.forget(pid);
        kernel.records();
    }
    assert_eq!((open(), kernel.targets()), (before, Vec::new()));
}

/// Page faults are samples with a data address on any machine, so they exercise all of the PMU path but the PMU.
#[test]
#[ignore = "needs root"]
fn samples_with_data_addresses_arrive() {
    let mut kernel = Kernel::start().unwrap();
    let page_faults =
        pmu::Source { name: "page faults", kind: 1, config: [2, 0, 0], period: 1, precise: 0, user_only: true };
    assert!(kernel.open_pmu(&page_faults));
    kernel.follow(Pid(std::process::id())).unwrap();
    let mut fresh = vec![0u8; 64 << 20];
    let byte = &mut fresh[32 << 20];
    kernel.run_pmu(true);
    *black_box(&mut *byte) = 1;
    kernel.run_pmu(false);
    let touched = Addr(&raw const *byte as u64);
    assert!(
        kernel.records().iter().any(|record| matches!(record, Record::Precise { address, .. } if *address == touched))
    );
}

#[test]
#[ignore = "needs root"]
fn doctor_sees_a_real_hit() {
    let output = racewatch(["doctor"]);
    assert!(output.status.success() && stdout(&output).contains("data watchpoint were hit"), "{}", stdout(&output));
}
