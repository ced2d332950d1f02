//! Targets that change while they are watched, and `run`.

use std::fs;
use std::io::Read;
use std::process::Command;

use racewatch_model::report::{Finding, Report};
use rustix::process::Signal;

use crate::support::*;

fn report_of(mut monitor: Started) -> Report {
    let mut json = String::new();
    monitor.0.stdout.take().unwrap().read_to_string(&mut json).unwrap();
    parse(&json)
}

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    command.args(["--pid", "--fork", "--kill-child", "--mount-proc"]);
    command
}

/// Attaches before the program has anything to race on.
fn found_later(arguments: &[&str]) -> (Finding, String) {
    let program = Program::build("late.c");
    let target = program.start_with(arguments);
    let monitor = start_watching(
        &target.pid(),
        &["--budget", "5%", "--until", "any", "--duration", PATIENCE, "--format", "json"],
    );
    target.process.signal(Signal::USR1);
    let finding = confirmed(&report_of(monitor));
    assert!(is_on_marks(&finding, "late.c"), "{finding:#?}");
    (finding, target.pid())
}

#[test]
#[ignore = "needs root"]
fn new_threads_are_followed_however_brief() {
    found_later(&["threads"]);
    found_later(&["brief"]);
}

#[test]
#[ignore = "needs root"]
fn a_library_loaded_later_is_followed() {
    let library = Program::build_with("late.c", &["-DLIBRARY", "-shared", "-fPIC"]);
    let path = library.path.to_str().unwrap();
    assert_eq!(found_later(&["library", path]).0.events[0].stack[0].module, path);
}

#[test]
#[ignore = "needs root"]
fn exec_and_children_are_followed() {
    let other = Program::build_with("late.c", &["-O1"]);
    let path = other.path.to_str().unwrap();
    for (how, is_same_process) in [("exec", true), ("child", false)] {
        let (finding, pid) = found_later(&[how, path]);
        assert_eq!(finding.events[0].stack[0].module, path);
        assert_eq!(finding.events[0].process.unwrap().to_string() == pid, is_same_process);
    }
}

#[test]
#[ignore = "needs root"]
fn a_deleted_binary_and_an_exited_main_thread_are_no_obstacle() {
    let program = Program::build("sessions.c");
    let target = program.start_with(&["main-exits"]);
    fs::remove_file(&program.path).unwrap();
    fs::write(&program.path, "another file").unwrap();
    eventually("the main thread exits", || status(&target.pid(), "State").as_deref() == Some("Z"));
    assert_eq!(target.first_confirmed().variable.as_deref(), Some("session.refcount"));
}

#[test]
#[ignore = "needs root"]
fn either_side_may_be_in_a_pid_namespace() {
    let program = Program::build("sessions.c");
    assert!(is_on_marks(&Target::start(unshare().arg(&program.path).arg("300")).first_confirmed(), "sessions.c"));

    let report = program.file("report.json");
    let script = r#""$0" 300 >/dev/null & exec "$1" attach $! --until any --duration 90s --format json --output "$2""#;
    let status = unshare().args(["sh", "-c", script]).arg(&program.path).arg(RACEWATCH).arg(&report).status().unwrap();
    assert_eq!(status.code(), Some(66));
    assert!(confirmed(&parse(&fs::read_to_string(report).unwrap())).events.iter().all(|event| event.thread.0 < 100));
}

#[test]
#[ignore = "needs root"]
fn a_process_with_the_targets_id_in_another_namespace_is_a_stranger() {
    let program = Program::build("sessions.c");
    // Process 2 of a namespace beside racewatch's starts children without end.
    let forker = "echo ready; while sleep 0.01; do :; done";
    let _stranger = Target::start(unshare().args(["sh", "-c", r#"sh -c "$0" & wait"#, forker]));
    let script = r#""$0" 300 >/dev/null & exec "$1" attach 2 --duration 1s --format json"#;
    let output = unshare().args(["sh", "-c", script]).arg(&program.path).arg(RACEWATCH).output().unwrap();
    let racewatch_model::report::Report { coverage, targets, .. } = parse(&stdout(&output));
    assert!(targets.len() == 1 && !coverage.blind.concat().contains("Child processes"), "{:?}", coverage.blind);
}

#[test]
#[ignore = "needs root"]
fn in_nested_namespaces_a_path_means_the_targets_file() {
    let (inner, outer) = (Program::build("sessions.c"), Program::build("pace.c"));
    let debug = inner.strip().join("service.debug");
    fs::copy(&outer.path, outer.file("service.debug")).unwrap();
    let script = r#"mount --bind "$0" "$2" && mount --bind "$1" "$2.debug" && exec "$2" 300"#;
    let mut command = unshare();
    command.arg("unshare").args(unshare().get_args()).args(["sh", "-c", script]);
    let finding = Target::start(command.args([&inner.path, &debug, &outer.path])).first_confirmed();
    assert_eq!(finding.variable.as_deref(), Some("session.refcount"));
    assert_eq!(outer.path.to_str(), Some(&*finding.events[0].stack[0].module));
}

#[test]
#[ignore = "needs root"]
fn a_child_with_the_id_of_an_earlier_one_is_a_new_process() {
    let (first, second) = (Program::build("pace.c"), Program::build("sessions.c"));
    let script = r#"
        ( "$0" 300 & sleep 1.5; echo $! >&2; kill -9 $!; wait
          echo $(($! - 1)) > /proc/sys/kernel/ns_last_pid; "$1" 300 & wait ) >/dev/null &
        exec "$2" attach $! --until any --duration 90s --format json"#;
    let output =
        unshare().args(["sh", "-c", script]).args([&first.path, &second.path]).arg(RACEWATCH).output().unwrap();
    let finding = confirmed(&parse(&stdout(&output)));
    assert!(is_on_marks(&finding, "sessions.c"));
    assert_eq!(stderr(&output).lines().next(), Some(&*finding.events[0].process.unwrap().to_string()));
}

#[test]
#[ignore = "needs root"]
fn the_report_is_written_when_the_target_exits_or_a_signal_comes() {
    let program = Program::build("pace.c");
    for (signal, to_target) in [(Signal::INT, false), (Signal::TERM, false), (Signal::KILL, true)] {
        let target = program.start();
        let monitor = start_watching(&target.pid(), &["--format", "json"]);
        (if to_target { &target.process } else { &monitor }).signal(signal);
        assert_eq!(report_of(monitor).schema, 1);
    }
}

#[test]
#[ignore = "needs root"]
fn run_keeps_the_commands_streams_and_status() {
    let output = racewatch(["run", "--", "sh", "-c", "echo out; echo err >&2; exit 7"]);
    assert_eq!((output.status.code(), stdout(&output).as_str()), (Some(7), "out\n"));
    assert!(stderr(&output).contains("err\n") && stderr(&output).contains("racewatch: 0 confirmed"));
    assert_eq!(racewatch(["run", "--", "true"]).status.code(), Some(0));
    assert_eq!(racewatch(["run", "--", "sh", "-c", "kill -9 $$"]).status.code(), Some(137));
    // It outlives the watching, and inherits nothing of racewatch's.
    // The higher bits of SigIgn include the C library's own signals, which depend on how a process was started.
    let script = "sleep 0.3; ulimit -n; ls /proc/self/fd; grep SigBlk /proc/self/status; grep SigIgn /proc/self/status | tail -c 5";
    let output = racewatch(["run", "--duration", "50ms", "--", "sh", "-c", script]);
    assert_eq!(stdout(&output), succeed(Command::new("sh").args(["-c", script])));
    let deaf = |words: &[&str]| {
        succeed(Command::new("env").arg("--ignore-signal=INT,HUP").args(words).args(["sh", "-c", script]))
    };
    assert_eq!(deaf(&[RACEWATCH, "run", "--"]), deaf(&[]));
}

#[test]
#[ignore = "needs root"]
fn run_finds_a_race_in_a_child_and_passes_sigterm_on() {
    let program = Program::build("sessions.c");
    let report = program.file("report.json");
    let mut command = Command::new(RACEWATCH);
    command.args(["run", "--until", "any", "--duration", PATIENCE, "--format", "json", "--output"]).arg(&report);
    let mut monitor = Target::start(command.args(["--", "timeout", "200"]).arg(&program.path).arg("200"));
    while !report.exists() {
        std::thread::sleep(std::time::Duration::from_millis(20));
        assert!(monitor.process.0.try_wait().unwrap().is_none());
    }
    assert!(is_on_marks(&confirmed(&parse(&fs::read_to_string(report).unwrap())), "sessions.c"));
    monitor.process.signal(Signal::TERM);
    assert!(monitor.line().starts_with("ops="));
    assert_eq!(monitor.process.0.wait().unwrap().code(), Some(66));
}
