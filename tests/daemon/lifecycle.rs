//! A service over its restarts and builds.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use crate::harness::*;
use crate::support::{Program, Target, is_on_marks, status};

#[test]
#[ignore = "needs root"]
fn a_finding_keeps_its_id_across_builds_and_stops_alerting_when_fixed() {
    let releases = [Program::build(RACY), Program::build_with(RACY, &["-O1"]), Program::build("clean_read_once.c")];
    let mut daemon = Daemon::prepare("");
    let (current, gauge) = (daemon.file("current"), confirmed("data-race", "shop"));
    let config = format!("{GENEROUS}[[service]]\nname = 'shop'\nexe = '{}'\n", current.join("service").display());
    let deploy = |release: &Program| {
        let _ = fs::remove_file(&current);
        symlink(release.folder.path(), &current).unwrap();
        run(release)
    };
    daemon.configure(&config);
    daemon.launch(&[]);
    assert_eq!(daemon.metric(&gauge), 0.0);

    let target = deploy(&releases[0]);
    daemon.await_metric(&gauge, 1.0);
    drop(target);
    let first = daemon.listed().remove(0);
    assert!(is_on_marks(&first, RACY) && first.variable.as_deref() == Some("delivered_kwh"), "{first:#?}");
    assert!(daemon.get("/service/shop").1.contains("delivered_kwh"));

    daemon.findings(&["mute", &first.id]);
    daemon.await_metric(&gauge, 0.0);
    daemon.findings(&["mute", "--undo", &first.id]);
    daemon.await_metric(&gauge, 1.0);

    let target = deploy(&releases[1]);
    let build = |finding: &racewatch_model::report::Finding| finding.events[0].stack[0].build_id.clone();
    daemon.until("the same id in another build", || {
        daemon.listed().iter().any(|it| it.id == first.id && build(it) != build(&first) && it.verdict == first.verdict)
    });
    drop(target);
    daemon.stop();
    let store = racewatch_store::Database::open(&daemon.file("state")).unwrap();
    assert_ne!(store.lessons("shop", &build(&first).unwrap().0).unwrap(), []);

    daemon.launch(&[]);
    assert_eq!(daemon.metric(&gauge), 1.0);
    let target = deploy(&releases[2]);
    daemon.await_metric(&gauge, 0.0);
    assert!(daemon.findings(&["show", &first.id]).contains("Not seen in the build"));
    drop(target);

    let _target = deploy(&releases[1]);
    daemon.await_metric(&gauge, 1.0);
    fs::write(daemon.file("shop.supp"), "race:delivered_kwh\r\n").unwrap();
    daemon.reload(&format!("{config}suppressions = 'shop.supp'"));
    daemon.await_metric(&gauge, 0.0);
}

#[test]
#[ignore = "needs root"]
fn restarts_add_no_series_and_leak_no_descriptor() {
    let program = Program::build(CLEAN);
    let daemon = Daemon::start(&service("shop", &program));
    let shape = || (daemon.metrics().into_keys().collect::<Vec<_>>(), daemon.metric("process_open_fds"));
    let before = shape();
    for _ in 0..20 {
        let target = run(&program);
        daemon.await_metric(&of("processes", "shop"), 1.0);
        drop(target);
        daemon.await_metric(&of("processes", "shop"), 0.0);
    }
    fs::write(daemon.file("state/off"), "").unwrap();
    daemon.until("all is as before", || shape() == before && daemon.workers("shop").is_empty());
    assert_eq!(daemon.metric(&of("worker_restarts_total", "shop")), 0.0, "{}", daemon.log());
}

/// A cgroup that is removed when the test ends.
struct Cgroup(tempfile::TempDir);

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(self.0.path());
    }
}

#[test]
#[ignore = "needs root"]
fn a_container_is_watched_and_its_twin_outside_is_not() {
    let id = String::from_iter((0..64).map(|_| fastrand::digit(16)));
    let mut builder = tempfile::Builder::new();
    let name = format!("docker-{id}.scope");
    builder.prefix(&name).rand_bytes(0).disable_cleanup(true);
    let roots = ["/sys/fs/cgroup/unified", "/sys/fs/cgroup"]
        .into_iter()
        .filter(|it| fs::exists(format!("{it}/cgroup.procs")).unwrap());
    let Some(cgroup) = roots.filter_map(|root| builder.tempdir_in(root).ok()).map(Cgroup).next() else {
        return eprintln!("SKIPPED: this machine lets no cgroup be made");
    };
    let program = Program::build(HANGING);
    let daemon = Daemon::start(&format!("[[service]]\nname = 'shop'\ncontainer = '{}'\n", &id[..12]));
    let twin = run(&program);
    let enter = "echo $$ >\"$0/cgroup.procs\"; exec \"$1\" 300";
    let mut command = Command::new("unshare");
    command.args(["--pid", "--mount-proc", "--kill-child", "sh", "-c", enter]).arg(cgroup.0.path()).arg(&program.path);
    let inside = Target::start(&mut command);

    daemon.await_metric(&confirmed("deadlock", "shop"), 1.0);
    assert_eq!(daemon.metric(&of("processes", "shop")), 1.0);
    let thread = daemon.listed()[0].events[0].thread.to_string();
    assert_eq!(status(&thread, "PPid"), Some(inside.pid()));
    drop((inside, twin));
    daemon.until("the cgroup is empty", || fs::remove_dir(cgroup.0.path()).is_ok());
}
