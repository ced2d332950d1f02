//! Workers that stall, die, grow or must take turns.

use std::fs;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::*;
use crate::support::{Program, RACEWATCH, Target, status, succeed};

fn blind(reason: &str, service: &str) -> String {
    format!(r#"racewatch_blind{{reason="{reason}",service="{service}"}}"#)
}

fn signal(pid: &str, signal: Signal) {
    kill_process(Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

fn is_gone(pid: &str) -> bool {
    status(pid, "State").is_none_or(|state| state == "Z")
}

#[test]
#[ignore = "needs root"]
fn a_stalled_worker_blinds_its_own_service_alone_and_none_outlives_the_daemon() {
    let (quiet, hanging) = (Program::build(CLEAN), Program::build(HANGING));
    let services = service("quiet", &quiet) + &service("hanging", &hanging);
    let mut daemon = Daemon::start(&format!("workers.stall_timeout = '3s'\n{services}"));
    let _quiet = run(&quiet);
    daemon.until("a worker", || !daemon.workers("quiet").is_empty());
    let stalled = daemon.workers("quiet").remove(0);
    signal(&stalled, Signal::STOP);

    let _hanging = run(&hanging);
    daemon.await_metric(&blind("stalled", "quiet"), 1.0);
    assert!(daemon.get("/").1.contains("quiet is blind: the worker did not answer for 3s."));
    daemon.await_metric(&confirmed("deadlock", "hanging"), 1.0);
    signal(&daemon.workers("hanging")[0], Signal::KILL);
    daemon.await_metric(&blind("crashed", "hanging"), 1.0);
    daemon.until("both recover", || daemon.metrics().iter().all(|(it, &value)| !it.contains("blind") || value == 0.0));
    assert_eq!(["quiet", "hanging"].map(|name| daemon.metric(&of("worker_restarts_total", name))), [1.0; 2]);

    let workers = [daemon.workers("quiet").remove(0), daemon.workers("hanging").remove(0), stalled];
    signal(&workers[0], Signal::STOP);
    daemon.process = None;
    daemon.until("the workers die", || workers.iter().all(|pid| is_gone(pid)));
}

#[test]
#[ignore = "needs root"]
fn a_read_of_memory_that_never_returns_blinds_no_other_service() {
    let (stalling, racy) = (Program::build("stalling.c"), Program::build(RACY));
    let services = service("stalling", &stalling) + &service("racy", &racy);
    let daemon = Daemon::start(&format!("{GENEROUS}workers.stall_timeout = '3s'\n{services}"));
    let stalling = run(&stalling);
    daemon.await_metric(&blind("stalled", "stalling"), 1.0);
    let _racy = run(&racy);
    daemon.await_metric(&confirmed("data-race", "racy"), 1.0);
    assert_eq!(stalling.failures(), 0);
}

#[test]
#[ignore = "needs root"]
fn services_take_turns_and_share_the_hosts_budget() {
    let programs = [Program::build(HANGING), Program::build(HANGING)];
    let services = service("a", &programs[0]) + &service("b", &programs[1]);
    let _targets = programs.each_ref().map(run);
    let daemon = Daemon::start(&format!("[workers]\nmax = 1\nturn = '2s'\n{services}"));
    daemon.until("both have had their turn", || {
        let metrics = daemon.metrics();
        assert!(metrics[&of("processes_watched", "a")] + metrics[&of("processes_watched", "b")] <= 1.0);
        ["a", "b"].iter().all(|name| metrics[&confirmed("deadlock", name)] == 1.0)
    });

    let stat = fs::read_to_string("/proc/stat").unwrap();
    let cpus = stat.lines().filter(|line| line.starts_with("cpu")).count() - 1;
    daemon.reload(&format!("host_budget = '{}%'\n{services}", 0.5 / cpus as f64));
    daemon.until("each has half", || {
        ["a", "b"].iter().all(|name| (daemon.metric(&of("budget_ratio", name)) - 0.0025).abs() < 1e-4)
    });

    daemon.reload(&format!("workers.memory_mb = 1\n{services}"));
    daemon.await_metric(&blind("memory", "a"), 1.0);
}

#[test]
#[ignore = "needs root"]
fn a_program_that_an_upgrade_has_deleted_is_let_go() {
    let program = Program::build(CLEAN);
    let daemon = Daemon::start(&format!("workers.turn = '1s'\n{}", service("shop", &program)));
    let keeps_it = || {
        let descriptors = daemon.workers("shop").into_iter().flat_map(|pid| fs::read_dir(format!("/proc/{pid}/fd")));
        let mut files = descriptors.flatten().flatten().flat_map(|entry| fs::read_link(entry.path()));
        files.any(|file| file.to_string_lossy().ends_with("/service (deleted)"))
    };
    let old = run(&program);
    daemon.await_metric(&of("processes_watched", "shop"), 1.0);
    succeed(Command::new("cp").arg(&program.path).arg(program.file("new")));
    fs::rename(program.file("new"), &program.path).unwrap();
    let _new = run(&program);
    daemon.until("the old program is open", keeps_it);
    drop(old);
    daemon.until("it is closed", || !keeps_it());
    assert_eq!(daemon.metric(&of("worker_restarts_total", "shop")), 0.0);
}

#[test]
#[ignore = "needs root"]
fn a_feature_that_is_missing_is_named_in_the_metrics() {
    let program = Program::build(CLEAN);
    let feature = |name| format!(r#"racewatch_feature{{name="{name}"}}"#);
    let mut daemon = Daemon::start(&service("shop", &program));
    assert!(daemon.metric(&feature("other_users")).is_nan());
    let _target = run(&program);
    daemon.await_metric(&feature("other_users"), 1.0);
    let doctor = succeed(Command::new(RACEWATCH).arg("doctor"));
    for name in racewatch_model::FEATURES {
        assert_eq!(daemon.metric(&feature(name)) == 1.0, doctor.contains(&format!("ok       {name}:")), "{doctor}");
    }

    // Without that capability, it may look only at a process that lacks it too.
    let lesser = ["setpriv", "--bounding-set=-sys_ptrace"];
    let _peer = Target::start(Command::new(lesser[0]).arg(lesser[1]).arg(&program.path).arg("300"));
    daemon.launch(&lesser);
    daemon.await_metric(&feature("other_users"), 0.0);
}

#[test]
#[ignore = "needs root"]
fn a_daemon_without_privileges_says_that_it_is_blind() {
    let program = Program::build(CLEAN);
    let _target = run(&program);
    let mut daemon = Daemon::prepare(&service("shop", &program));
    daemon.launch(&["setpriv", "--bounding-set=-bpf,-perfmon,-sys_admin"]);
    daemon.await_metric(&blind("unsupported", "shop"), 1.0);
    assert!(daemon.log().contains("CAP_BPF"), "{}", daemon.log());
    std::os::unix::fs::chown(program.folder.path(), Some(60_123), None).unwrap();
    fs::set_permissions(program.folder.path(), std::os::unix::fs::PermissionsExt::from_mode(0o700)).unwrap();
    daemon.launch(&["setpriv", "--bounding-set=-all,+bpf,+perfmon,+sys_ptrace"]);
    daemon.await_log(" blind ");
    // Some kernels want CAP_SYS_ADMIN for any perf event.
    assert_eq!(daemon.metric(&blind("refused", "shop")) + daemon.metric(&blind("unsupported", "shop")), 1.0);
    daemon.launch(&["setpriv", "--bounding-set=-all"]);
    assert_eq!(daemon.metric(&blind("privileges", "shop")), 1.0);
}
