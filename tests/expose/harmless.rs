//! Correct programs pass, and nothing is left behind.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::Signal;

use crate::rig::{SCHEDULE, expose, fixture, racewatch, shot};
use crate::support::{Program, Started, stdout};

#[test]
fn fixed_programs_pass_every_run() {
    for name in ["overdraft.c", "missed_bell.c", "unseen/round_table.c", "unseen/double_release.c"] {
        let program = shot(name, &["-DFIXED"]);
        let exposed = expose(&program, &["--runs=15", "--", "./service"]).exits_with(0);
        let orders = &exposed.report["expose"]["interleavings"]["access_orders"];
        assert!(exposed.report["expose"]["runs"] == 15 && orders["forced"].as_u64() > Some(0), "{name}: {orders}");
        assert!(!program.file(SCHEDULE).exists());
    }
}

#[test]
fn exceptions_signals_forks_and_hot_loops_work_as_ever() {
    let exposed = expose(&fixture("hazards.cpp", &[]), &["--runs=3", "--", "./service"]).exits_with(0);
    assert_eq!(stdout(&exposed.output), "ok\n".repeat(3));
}

#[test]
fn a_lock_free_service_counts_no_failure() {
    let exposed = expose(&Program::build("clean_treiber_stack.c"), &["--", "./service", "1"]).exits_with(0);
    assert!(stdout(&exposed.output).ends_with(" failures=0\n"));
    assert!(exposed.report["coverage"]["holds"].as_u64() > Some(0));
}

#[test]
fn the_command_ends_with_racewatch() {
    let program = Program::build("clean_treiber_stack.c");
    for signal in [Signal::KILL, Signal::TERM] {
        let mut command = racewatch(&program);
        command.args(["expose", "-o", "report.txt", "--", "sh", "-c", "echo $$; exec ./service 300"]);
        let mut started = Started::spawn(command.stdout(Stdio::piped()));
        let mut lines = BufReader::new(started.0.stdout.take().unwrap()).lines().map(Result::unwrap);
        let stat = format!("/proc/{}/stat", lines.next().unwrap());
        assert_eq!(lines.next().unwrap(), "ready");
        started.signal(signal);
        let status = started.0.wait().unwrap();
        let deadline = Instant::now() + Duration::from_secs(30);
        while fs::read_to_string(&stat).is_ok_and(|stat| !stat.contains(") Z ")) {
            assert!(Instant::now() < deadline, "the command has outlived racewatch");
            thread::sleep(Duration::from_millis(10));
        }
        if signal == Signal::TERM {
            assert!(status.success() && lines.next().unwrap().starts_with("ops="), "it is asked to end, too");
            assert!(fs::read_to_string(program.file("report.txt")).unwrap().contains("no failure in 1 run"));
        }
    }
}
