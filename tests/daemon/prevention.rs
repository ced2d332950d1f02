//! Guards, from a daemon that is not root and has only the capabilities that it needs.

use std::fs;
use std::process::Command;

use crate::harness::*;
use crate::support::{Program, RACEWATCH, Target, succeed};

const TO_WATCH: &str = "-all,+bpf,+perfmon,+sys_ptrace,+sys_admin,+dac_read_search,+sys_nice";
/// Another user's memory is a file that only that user may write.
const TO_GUARD: &str = "+dac_override";
const USER: u32 = 60_123;

fn launch_with(daemon: &mut Daemon, capabilities: &str) {
    std::os::unix::fs::chown(daemon.folder.path(), Some(USER), None).unwrap();
    let sets = ["bounding-set", "inh-caps", "ambient-caps"].map(|set| format!("--{set}={capabilities}")).join(" ");
    let command = format!("setpriv --reuid={USER} --regid={USER} --clear-groups --no-new-privs {sets}");
    daemon.launch(&Vec::from_iter(command.split(' ')));
}

fn guards_in(target: &Target) -> String {
    succeed(Command::new(RACEWATCH).args(["guard", "list", &target.pid()]))
}

#[test]
#[ignore = "needs root"]
fn a_guard_comes_back_after_a_restart_and_goes_with_the_kill_switch() {
    let program = Program::build(RACY);
    let (watching, guards) = (GENEROUS.to_owned() + &service("shop", &program), of("guards", "shop"));
    let mut daemon = Daemon::prepare(&watching);
    launch_with(&mut daemon, TO_WATCH);
    let target = run(&program);
    daemon.await_metric(&confirmed("data-race", "shop"), 1.0);
    let finding = daemon.listed().remove(0);
    assert_eq!(finding.variable.as_deref(), Some("delivered_kwh"));
    let id = finding.id;
    assert!(!guards_in(&target).contains(&id));

    daemon.configure(&format!("{watching}prevent = true"));
    launch_with(&mut daemon, &format!("{TO_WATCH},{TO_GUARD}"));
    daemon.await_metric(&guards, 1.0);
    assert!(guards_in(&target).contains(&id));
    drop(target);
    daemon.await_metric(&guards, 0.0);

    // With nothing watching, the guard can only come from the store.
    daemon.reload(&format!("{watching}budget = '0%'\nprevent = ['{id}']"));
    let target = run(&program);
    daemon.await_metric(&guards, 1.0);
    assert!(guards_in(&target).contains(&id));

    fs::write(daemon.file("state/off"), "").unwrap();
    daemon.await_metric(&guards, 0.0);
    assert!(!guards_in(&target).contains(&id));
    assert_eq!(daemon.metric("racewatch_kill_switch_engaged"), 1.0);
    assert!(daemon.metric(&of("guard_passes_total", "shop")) > 0.0);
    fs::remove_file(daemon.file("state/off")).unwrap();
    daemon.await_metric(&guards, 1.0);

    daemon.reload("");
    daemon.until("a service that is removed loses its guards", || !guards_in(&target).contains(&id));
    target.failures();
}

#[test]
#[ignore = "needs root"]
fn a_guard_is_extended_to_an_access_that_its_finding_did_not_have() {
    let program = Program::build("bonus.c");
    let daemon = Daemon::start(&format!("{GENEROUS}{}prevent = true", service("bank", &program)));
    let target = program.start();
    daemon.await_metric(&of("guards", "bank"), 1.0);
    assert!(!guards_in(&target).contains("add_bonus"));
    drop(target);
    let target = program.start_with(&["bonus"]);
    daemon.until("the guard is extended", || guards_in(&target).contains("add_bonus"));
}
