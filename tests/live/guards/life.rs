//! Adding, extending and lifting guards under load, and racewatch's death meanwhile.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use super::rig::{Counts, Hazards};
use crate::support::{RACEWATCH, Started, eventually, status};

#[test]
#[ignore = "needs root"]
fn lifting_restores_every_byte_and_no_sleeper_notices() {
    let hazards = Hazards::build(&[]);
    let report = hazards.report("report.json", &[hazards.lost_deposit()]);
    let running = hazards.start("idle");
    let original = running.code(true);
    let plan = running.succeed("add", &["--from", &report, "--dry-run"]);
    assert!(plan.contains("a lock for each object") && plan.contains("exclusive  first at service+0x"), "{plan}");
    assert!(running.code(true) == original && running.list().is_empty());
    for _ in 0..5 {
        running.succeed("add", &["--from", &report]);
        assert!(running.succeed("add", &["--from", &report]).contains("guarded already"));
        assert!(running.code(true) != original);
        running.after("passes", 1000);
        assert!(running.succeed("lift", &[]).starts_with("Lifted the guard for deposit: passes "));
        assert!(running.code(true) == original && running.list().is_empty());
    }
    eventually("the guard is unmapped", || {
        running.guard("lift", &[]).status.success() && running.code(false).is_empty()
    });
    assert_eq!(running.finish(), Counts::default());

    // A guard is replaced in one stop and keeps its locks, so changing its neighbours never lets an update slip.
    let other = hazards.report("other.json", &[hazards.around_lock()]);
    let running = hazards.start_guarded("plain", hazards.lost_deposit());
    for _ in 0..15 {
        running.succeed("add", &["--from", &other]);
        assert_eq!(running.list().len(), 2);
        running.succeed("lift", &["--finding", "around"]);
    }
    let mut wider = hazards.lost_deposit();
    wider["related"] = vec![hazards.event(3, "write", "locked")].into();
    running.succeed("add", &["--from", &hazards.report("wider.json", &[wider])]);
    let guards = running.list();
    assert_eq!((guards.len(), guards[0]["regions"].as_array().unwrap().len()), (1, 2));
    assert_eq!(running.finish(), Counts::default());
}

/// `GUARD_ROUNDS` sets the number of rounds.
#[test]
#[ignore = "needs root"]
fn killing_racewatch_at_any_point_leaves_the_target_running() {
    let rounds = env::var("GUARD_ROUNDS").map_or(60, |rounds| rounds.parse().unwrap());
    let hazards = Hazards::build(&[]);
    let report = hazards.report("report.json", &[hazards.lost_deposit(), hazards.around_lock()]);
    let running = hazards.start("churns");
    let is_traced = || status(&running.pid, "TracerPid").expect("the target crashed") != "0";
    let (mut rng, mut killed_tracing, mut half_done) = (fastrand::Rng::with_seed(1), 0, 0);
    for _ in 0..rounds {
        for arguments in [&["add", &running.pid, "--from", &report][..], &["lift", &running.pid]] {
            let mut command = Command::new(RACEWATCH);
            let mut racewatch = Started::spawn(command.arg("guard").args(arguments).stdout(Stdio::null()));
            // Nearly all of racewatch's time goes by before it touches the target, so aim at what follows.
            while !is_traced() && racewatch.0.try_wait().unwrap().is_none() {}
            let end = Instant::now() + Duration::from_micros(rng.u64(..1 << 11) >> rng.u32(..3));
            while Instant::now() < end {}
            killed_tracing += u32::from(is_traced());
            drop(racewatch);
            half_done += running.list().iter().filter(|guard| guard["state"] == "interrupted").take(1).count();
        }
    }
    println!("{rounds} rounds: {killed_tracing} kills while tracing, {half_done} left a change half done");
    thread::sleep(Duration::from_millis(50));
    for task in fs::read_dir(format!("/proc/{}/task", running.pid)).unwrap() {
        let state = status(task.unwrap().file_name().to_str().unwrap(), "State");
        assert!(!matches!(state.as_deref(), Some("t" | "T")), "a thread is left stopped");
    }
    running.succeed("add", &["--from", &report]);
    let passes = running.list()[0]["passes"].as_u64().unwrap();
    running.after("passes", passes + 100_000);
    running.succeed("lift", &[]);
    let counts = running.finish();
    println!("{counts:?}");
    assert_eq!(counts.failures, 0);
}
