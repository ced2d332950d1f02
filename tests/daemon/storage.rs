//! Findings survive the daemon's death, and watching survives the store's.

use std::time::{Duration, Instant};
use std::{fs, thread};

use crate::harness::*;
use crate::support::Program;

const HEALTHY: &str = "racewatch_store_healthy";

#[test]
#[ignore = "needs root"]
fn sigkill_loses_no_finding_that_was_exported() {
    let program = Program::build(HANGING);
    let (_target, mut daemon) = (run(&program), Daemon::prepare(""));
    let (mut rng, mut exported) = (fastrand::Rng::with_seed(1), Vec::new());
    for round in 0..6 {
        let name = format!("round-{round}");
        daemon.configure(&service(&name, &program));
        daemon.launch(&[]);
        // Every other kill comes the moment that the finding shows.
        let end = Instant::now() + Duration::from_millis(if round % 2 == 0 { rng.u64(..800) } else { 60_000 });
        while Instant::now() < end && !exported.contains(&name) {
            exported.extend((daemon.metric(&confirmed("deadlock", &name)) == 1.0).then(|| name.clone()));
            thread::sleep(Duration::from_millis(2));
        }
        daemon.process = None;
        let stored: Vec<_> = daemon.listed().into_iter().filter_map(|finding| finding.tracking.service).collect();
        assert!(exported.iter().all(|name| stored.contains(name)), "{exported:?} {stored:?}");
    }
    assert!(exported.len() >= 3);
}

#[test]
#[ignore = "needs root"]
fn on_a_full_disk_alerts_go_on_and_are_stored_when_there_is_room() {
    let program = Program::build(HANGING);
    let mut daemon = Daemon::prepare(&service("shop", &program));
    let state = daemon.file("state").display().to_string();
    let mount = "mkdir \"$0\" && mount -t tmpfs -o size=1m,mode=700 none \"$0\" && exec \"$@\"";
    daemon.launch(&["unshare", "--mount", "sh", "-c", mount, &state]);
    let inside = format!("/proc/{}/root{state}", daemon.pid());
    assert_eq!(daemon.metric(HEALTHY), 1.0);
    fs::write(format!("{inside}/filler"), vec![1; 1 << 20]).unwrap_err();

    let _target = run(&program);
    daemon.await_metric(&confirmed("deadlock", "shop"), 1.0);
    assert_eq!(daemon.metric(HEALTHY), 0.0);
    assert!(daemon.log().contains("the disk is full; free some space"), "{}", daemon.log());

    fs::remove_file(format!("{inside}/filler")).unwrap();
    daemon.await_metric(HEALTHY, 1.0);
    fs::copy(format!("{inside}/racewatch.db"), format!("{state}/racewatch.db")).unwrap();
    assert_eq!(daemon.listed().len(), 1);
}

#[test]
#[ignore = "needs root"]
fn a_damaged_database_is_reported_and_left_as_it_is() {
    let program = Program::build(HANGING);
    let mut daemon = Daemon::prepare(&service("shop", &program));
    let (file, damaged) = (daemon.file("state/racewatch.db"), &FIXTURE[..9000]);
    fs::create_dir(daemon.file("state")).unwrap();
    fs::write(&file, damaged).unwrap();
    let _target = run(&program);
    daemon.launch(&[]);
    daemon.await_metric(&confirmed("deadlock", "shop"), 1.0);
    assert_eq!(daemon.metric(HEALTHY), 0.0);
    assert!(daemon.get("/").1.contains("the database is damaged"));
    daemon.stop();
    assert!(fs::read(file).unwrap() == damaged);
}
