//! Whatever happens to racewatch, the target runs on.

use std::time::Duration;
use std::{fs, thread};

use libbpf_rs::{MapHandle, Program as BpfProgram};
use rustix::process::Signal;

use crate::support::*;

const ROUNDS: u32 = 8;

/// Rounds a second of CPU time, so that other work on the machine matters little.
fn pace(target: &mut Target, during: Duration) -> f64 {
    let mut read = || {
        target.process.signal(Signal::USR1);
        let line = target.line();
        let (rounds, cpu) = line.split_once(' ').unwrap();
        (rounds.parse::<f64>().unwrap(), cpu.parse::<f64>().unwrap())
    };
    let before = read();
    thread::sleep(during);
    let after = read();
    (after.0 - before.0) / (after.1 - before.1)
}

/// A trap in every round makes this program fifty times slower, and an armed data watchpoint some ten times.
fn assert_full_speed(target: &mut Target, unwatched: f64) {
    let best = (0..5).map(|_| pace(target, Duration::from_millis(20))).fold(0.0, f64::max);
    assert!(best > unwatched / 2.5, "{best} against {unwatched}");
}

fn at_random_moments(mut disturb: impl FnMut(&mut Target, Started, f64)) {
    let program = Program::build("pace.c");
    let mut target = program.start();
    let unwatched = pace(&mut target, Duration::from_millis(200));
    let mut rng = fastrand::Rng::with_seed(7);
    for _ in 0..ROUNDS {
        let monitor = start_watching(&target.pid(), &["--budget", "100%", "--output", "/dev/null"]);
        thread::sleep(Duration::from_micros(rng.u64(0..150_000)));
        disturb(&mut target, monitor, unwatched);
    }
}

#[test]
#[ignore = "needs root"]
fn after_sigkill_the_target_runs_at_full_speed_and_nothing_stays_loaded() {
    at_random_moments(|target, mut monitor, unwatched| {
        let pid = monitor.pid();
        let (programs, maps) = (descriptor_facts(&pid, "prog_id:"), descriptor_facts(&pid, "map_id:"));
        let watchdog = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap();
        assert!(programs.len() >= 6 && maps.len() >= 6 && !watchdog.is_empty());
        monitor.signal(Signal::KILL);
        monitor.0.wait().unwrap();
        thread::sleep(Duration::from_millis(200));
        assert_full_speed(target, unwatched);
        eventually("the watchdog ends", || status(watchdog.trim(), "State").is_none_or(|state| state == "Z"));
        eventually("the programs go", || programs.iter().all(|&id| BpfProgram::fd_from_id(id).is_err()));
        eventually("the maps go", || maps.iter().all(|&id| MapHandle::from_map_id(id).is_err()));
    });
}

#[test]
#[ignore = "needs root"]
fn after_sigstop_the_target_runs_at_full_speed_within_a_second() {
    at_random_moments(|target, mut monitor, unwatched| {
        monitor.signal(Signal::STOP);
        thread::sleep(Duration::from_millis(900));
        assert_full_speed(target, unwatched);
        monitor.signal(Signal::CONT);
        monitor.signal(Signal::TERM);
        assert_eq!(monitor.0.wait().unwrap().code(), Some(0));
    });
}

#[test]
#[ignore = "needs root"]
fn a_target_under_a_strict_seccomp_filter_survives() {
    let program = Program::build("sessions.c");
    let target = program.start_with(&["seccomp"]);
    assert!(is_on_marks(&target.first_confirmed(), "sessions.c"));
    assert_eq!(status(&target.pid(), "TracerPid").as_deref(), Some("0"));
    // This asserts that it ends in good order.
    target.failures();
}

#[test]
#[ignore = "needs root"]
fn fibers_on_tiny_stacks_and_go_stacks_that_move_survive() {
    for (name, turn) in [("sessions.c", "fibers"), ("deep.go", "")] {
        let program = Program::build(name);
        let target = program.start_with(&[turn]);
        let finding = confirmed(&target.attach(&["--budget", "20%", "--until", "any", "--duration", PATIENCE]));
        assert!(is_on_marks(&finding, name), "{finding:#?}");
        assert!(target.failures() == 0 || turn == "fibers");
    }
}
