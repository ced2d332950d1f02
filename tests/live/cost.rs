//! The budget, and what starting costs.

use std::fs;

use racewatch_model::report::Coverage;

use crate::support::*;

/// The CPU time of the children that have been waited for, in milliseconds.
fn children_cpu_ms() -> f64 {
    let stat = fs::read_to_string("/proc/self/stat").unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(13).take(2);
    ticks.map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum()
}

/// A hypervisor can stall a CPU for 100 ms. That is charged as cost, and takes longer to earn back than a try lasts.
fn assert_within_budget(watch: impl Fn() -> Coverage) {
    let is_over = |coverage: &Coverage| coverage.watches == 0 || coverage.cost_percent > coverage.budget_percent;
    let over: Vec<_> = (0..4).map(|_| watch()).take_while(is_over).collect();
    assert!(over.len() < 4, "{over:#?}");
}

#[test]
#[ignore = "needs root"]
fn the_cost_stays_within_the_budget_and_own_cpu_time_is_counted() {
    let program = Program::build("pace.c");
    for (sleepers, budget) in [("0", "1%"), ("0", "0.3%"), ("5000", "1%")] {
        let target = program.start_with(&[sleepers]);
        assert_within_budget(|| {
            let before = children_cpu_ms();
            let coverage = target.attach(&["--duration", "6s", "--budget", budget]).coverage;
            let (used, counted) = (children_cpu_ms() - before, coverage.cost_ms.monitor + coverage.one_off_ms);
            assert!(used < counted + 40.0, "used {used} ms: {coverage:#?}");
            coverage
        });
    }
}

#[test]
#[ignore = "needs root"]
fn a_budget_of_zero_watches_nothing() {
    let program = Program::build("sessions.c");
    let report = program.start().attach(&["--duration", "500ms", "--budget", "0%"]);
    assert_eq!((report.coverage.watches, report.coverage.traps, report.findings.len()), (0, 0, 0));
    assert_eq!(report.coverage.blind, ["Nothing was watched, as the budget is 0%."]);
}

#[test]
#[ignore = "needs root"]
fn the_first_watch_comes_soon_and_in_little_memory() {
    let program = Program::build("sessions.c");
    let target = program.start();
    // Any one try can be delayed by other work on the machine.
    let mut tries = (0..20).map(|_| target.attach(&["--duration", "300ms"]).coverage.first_watch_ms);
    assert!(tries.any(|time| time.is_some_and(|time| time < 200)));

    let monitor = start_watching(&target.pid(), &["--output", "/dev/null"]);
    std::thread::sleep(std::time::Duration::from_secs(1));
    let peak_kb: u64 = status(&monitor.pid(), "VmHWM").unwrap().parse().unwrap();
    assert!(peak_kb < 50_000, "{peak_kb} kB");
    let in_the_kernel: u32 = descriptor_facts(&monitor.pid(), "memlock:").iter().sum();
    assert!((1 << 20..16 << 20).contains(&in_the_kernel), "{in_the_kernel} bytes");
    println!("{peak_kb} kB, and {in_the_kernel} bytes in the kernel");
}

#[test]
#[ignore = "needs root"]
fn threads_that_live_for_microseconds_stay_within_the_budget() {
    let program = Program::build("late.c");
    let target = program.start_with(&["brief"]);
    target.process.signal(rustix::process::Signal::USR1);
    assert_within_budget(|| target.attach(&["--duration", "4s"]).coverage);
}
