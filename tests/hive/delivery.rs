//! Real daemons with stored findings. Nothing is watched here, so no test needs root.

use std::fs;
use std::net::TcpListener;

use crate::harness::*;
use crate::rig::Hive;

const REACHABLE: &str = "racewatch_hive_reachable";
const UNDELIVERED: &str = "racewatch_hive_undelivered_findings";
const RACE: &str = "cf69447eaaf0";

fn host(hive: &Hive, name: &str) -> Daemon {
    let mut daemon = Daemon::with_findings(&(absent("shop") + &absent("bank") + &hive.table(name)));
    daemon.launch(&[]);
    daemon
}

#[test]
fn findings_arrive_once_whoever_is_down_or_restarts() {
    let mut hive = Hive::start("hive.db");
    hive.process = None;
    let mut hosts = ["a", "b"].map(|name| host(&hive, name));
    hosts[0].await_log("the hive is out of reach");
    assert_eq!([REACHABLE, UNDELIVERED].map(|series| hosts[0].metric(series)), [0.0, 2.0]);
    assert!(hosts[0].get("/").1.contains("this host searches alone"));
    let mut expected: Vec<_> = hosts[0].listed().into_iter().map(|it| (it.id, 2, 2 * it.count)).collect();
    expected.sort();

    hive.launch();
    hosts.iter().for_each(|host| host.await_metric(UNDELIVERED, 0.0));
    assert_eq!(hive.totals(), expected);
    assert!(hive.findings(&["list"]).contains("HOSTS"));

    hosts[0].launch(&[]);
    hosts[0].await_metric(UNDELIVERED, 0.0);
    hive.launch();
    assert_eq!(hive.totals(), expected);

    hive.arguments[1] = "empty.db".into();
    hive.launch();
    hive.until("the hosts fill a new database", || hive.totals() == expected);
}

#[test]
fn a_fleets_mute_reaches_its_hosts_and_outlasts_their_restart() {
    let mut hive = Hive::start("hive.db");
    let (mut daemon, series) = (host(&hive, "a"), confirmed("data-race", "shop"));
    daemon.await_metric(UNDELIVERED, 0.0);
    assert_eq!(daemon.metric(&series), 1.0);
    hive.findings(&["mute", RACE]);
    daemon.await_metric(&series, 0.0);

    daemon.stop();
    hive.process = None;
    daemon.launch(&[]);
    assert_eq!(daemon.metric(&series), 0.0);
    assert!(daemon.findings(&["list"]).contains("(muted)"));
    hive.launch();
    daemon.reload(&(absent("shop") + &hive.table("a") + "accept_mutes = false"));
    daemon.await_metric(REACHABLE, 1.0);
    assert_eq!(daemon.metric(&series), 1.0);

    daemon.reload(&(absent("shop") + &hive.table("a")));
    daemon.await_metric(&series, 0.0);
    hive.findings(&["mute", "--undo", RACE]);
    daemon.await_metric(&series, 1.0);
}

#[test]
fn a_wrong_token_is_named_and_a_silent_hive_holds_up_nothing() {
    let hive = Hive::start("hive.db");
    let table = hive.table("a");
    fs::write(hive.file("hosts"), "wrong").unwrap();
    let mut daemon = host(&hive, "a");
    daemon.await_log("401 Unauthorized: The token is missing or wrong");
    assert_eq!((daemon.metric(REACHABLE), hive.totals()), (0.0, vec![]));

    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    daemon.reload(&(absent("shop") + &table.replace(&hive.address, &silent.local_addr().unwrap().to_string())));
    let _waiting = silent.accept().unwrap();
    assert_eq!(daemon.metric(&confirmed("data-race", "shop")), 1.0);
    let began = std::time::Instant::now();
    daemon.stop();
    assert!(began.elapsed().as_secs() < 30);
}
