//! What the hive makes of its hosts' dispatches, on both databases.

use std::collections::BTreeSet;
use std::sync::RwLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use racewatch_daemon::fleet::wire::{Dispatch, Note, Page, Tally};
use racewatch_model::report::Finding;
use racewatch_model::report::Verdict::{Confirmed, Suspected};
use racewatch_model::{BuildId, Lease, Standing};

use crate::harness::confirmed;
use crate::postgres::Postgres;
use crate::rig::*;
use crate::support::{parse, stderr};

/// They start at the same moment, so both find the database empty.
fn replicas(database: &str) -> [Hive; 2] {
    thread::scope(|scope| [(); 2].map(|()| scope.spawn(|| Hive::start(database))).map(|hive| hive.join().unwrap()))
}

fn behaves(database: &str) {
    let replicas = replicas(database);
    findings_merge(&replicas);
    findings_follow_the_builds(&replicas);
    mutes_reach_hosts(&replicas);
    weightier_evidence_is_asked_for(&replicas[0]);
    the_search_is_shared(&replicas);
    for hive in replicas {
        assert!(!hive.log().contains("WARN") && !hive.log().contains("unneeded"), "{}", hive.log());
    }
}

#[test]
fn two_replicas_are_one_hive_on_sqlite() {
    behaves(tempfile::tempdir().unwrap().path().join("new folder/hive.db").to_str().unwrap());
}

#[test]
fn two_replicas_are_one_hive_on_postgresql() {
    behaves(&Postgres::start().url());
}

fn findings_merge([one, other]: &[Hive; 2]) {
    let bare = Tally { evidence: None, ..tally("bug", Suspected, "aaaa", 2) };
    assert_eq!(one.send(&dispatch("a", "aaaa", vec![bare.clone()])).unwrap().wanted, [bare.key.clone()].into());
    assert_eq!(one.totals(), []);

    let early = dispatch("a", "aaaa", vec![tally("bug", Suspected, "aaaa", 2)]);
    [one, other, one].iter().for_each(|hive| assert!(hive.send(&early).unwrap().wanted.is_empty()));
    assert!(other.send(&dispatch("b", "aaaa", vec![bare])).unwrap().wanted.is_empty());
    assert_eq!((other.totals(), other.listed()[0].verdict), (vec![("bug".into(), 2, 4)], Suspected));

    other.send(&dispatch("a", "aaaa", vec![tally("bug", Confirmed, "aaaa", 5)])).unwrap();
    assert!(one.send(&early).unwrap_err().starts_with("409"));
    // This host has lost its store, and counts afresh.
    let mut afresh = tally("bug", Suspected, "aaaa", 1);
    (afresh.summary.first_seen, afresh.summary.last_seen) = (*FIRST_SEEN + 50, *FIRST_SEEN + 60);
    one.send(&dispatch("b", "aaaa", vec![afresh])).unwrap();
    let finding = one.listed().remove(0);
    assert_eq!((finding.verdict, finding.count, finding.tracking.hosts), (Confirmed, 8, Some(2)));
    assert_eq!((finding.tracking.first_seen, finding.tracking.last_seen), (Some(*FIRST_SEEN), Some(*FIRST_SEEN + 60)));
    assert!(one.get("/metrics").1.contains(&(confirmed("data-race", "shop") + " 1\n")));
    assert!(one.get("/service/shop").1.contains("seen 8 times on 2 hosts"));
}

fn findings_follow_the_builds([one, other]: &[Hive; 2]) {
    one.send(&dispatch("a", "bbbb", vec![])).unwrap();
    assert_eq!(one.totals().len(), 1);
    one.send(&dispatch("b", "bbbb", vec![])).unwrap();
    other.until("the old build's finding is past", || other.totals().is_empty());
    assert!(other.get("/metrics").1.contains(&(confirmed("data-race", "shop") + " 0\n")));
    assert!(parse(&other.findings(&["export"])).findings[0].reason.starts_with("Not seen in the build that runs now"));

    let mut elsewhere = dispatch("c", "bbbb", vec![tally("bug", Confirmed, "bbbb", 10)]);
    (elsewhere.services[0].name, elsewhere.findings[0].key.service) = ("till".into(), "till".into());
    one.send(&elsewhere).unwrap();
    let tracking = one.listed().remove(0).tracking;
    assert_eq!((tracking.service.as_deref(), tracking.hosts), (Some("shop, till"), Some(3)));
    assert_eq!(tracking.builds["shop"], ["aaaa".into(), "bbbb".into()].into());
    assert_eq!(parse(&one.findings(&["list", "--service", "till", "--format", "json"])).findings[0].count, 10);

    elsewhere.findings[0].summary.is_withdrawn = true;
    one.send(&elsewhere).unwrap();
    assert_eq!(one.totals(), []);
}

fn mutes_reach_hosts([one, other]: &[Hive; 2]) {
    let mistake = one.operate(&["findings", "mute", "bug", "b'g"]);
    assert!(mistake.status.code() == Some(1) && stderr(&mistake).contains("no finding has the id b'g"));
    let ask = |hive: &Hive, mutes: &str| hive.send(&Dispatch { mutes: mutes.into(), ..dispatch("a", "bbbb", vec![]) });
    let none = ask(one, "").unwrap().mutes.unwrap();
    assert!(none.ids.is_empty() && ask(other, &none.version).unwrap().mutes.is_none());
    assert_eq!(one.findings(&["mute", "bug"]), "Muted bug.\n");
    assert!(parse(&other.findings(&["show", "bug", "--format", "json"])).findings[0].tracking.muted);
    other.until("the mute is handed out", || {
        ask(other, &none.version).is_ok_and(|it| it.mutes.is_some_and(|it| it.ids == ["bug".into()].into()))
    });
    other.findings(&["mute", "--undo", "bug"]);
    assert!(!parse(&one.findings(&["export"])).findings[0].tracking.muted);
}

fn weightier_evidence_is_asked_for(hive: &Hive) {
    let is_wanted = |weight, reason: Option<&str>| {
        let mut tally = tally("stripped", Suspected, "bbbb", 1);
        tally.summary.weight_of_evidence = weight;
        tally.evidence = tally.evidence.zip(reason).map(|(it, reason)| Finding { reason: reason.into(), ..it });
        !hive.send(&dispatch("d", "bbbb", vec![tally])).unwrap().wanted.is_empty()
    };
    let offers = [(1, Some("First.")), (1, None), (3, None), (3, Some("More.")), (2, None), (2, Some("Less."))];
    assert_eq!(offers.map(|(weight, reason)| is_wanted(weight, reason)), [false, false, true, false, false, false]);
    assert_eq!(hive.listed()[0].reason, "More.");
}

fn the_search_is_shared(replicas: &[Hive; 2]) {
    let build = BuildId("cccc".into());
    let ask = |host: usize, notes: Vec<Note>| {
        let builds = [(build.clone(), Page { cursor: 0, notes })].into();
        replicas[host % 2].send(&Dispatch { builds, ..dispatch(&format!("h{host}"), "cccc", vec![]) })
    };
    let (open, ordered) = (Note(1, 2, Standing::Open, 0), Note(1, 2, Standing::Ordered, 9));
    let (reported, untouched) = (Note(3, 3, Standing::Reported, 1), Note(3, 3, Standing::NeverShared, u32::MAX));
    ask(0, vec![ordered, untouched, open]).unwrap();
    ask(1, vec![open, reported, reported]).unwrap();
    ask(2, vec![untouched]).unwrap();
    replicas[0].until("each host has its part and the lessons", || {
        thread::sleep(Duration::from_millis(200));
        let answers: Vec<_> = (0..5).map(|host| ask(host, vec![]).unwrap()).collect();
        let leases = answers.iter().filter_map(|answer| answer.leases["shop"].get(&build));
        let seats: BTreeSet<_> = leases.filter(|it| it.hosts == 5).map(|Lease { seat, .. }| *seat).collect();
        let knows_all =
            answers.iter().all(|it| it.builds.get(&build).is_some_and(|it| it.notes == [ordered, reported]));
        seats == (0..5).collect() && knows_all
    });
}

#[test]
fn a_killed_replica_and_a_crashed_database_lose_and_double_nothing() {
    const HOSTS: u64 = 6;
    const ROUNDS: u64 = 25;
    let mut postgres = Postgres::start();
    let (hives, answered) = (replicas(&postgres.url()).map(RwLock::new), AtomicU64::new(0));
    let urls = hives.each_ref().map(|hive| hive.read().unwrap().url());
    let after = |count| hives[0].read().unwrap().until("progress", || answered.load(Relaxed) >= count);
    thread::scope(|scope| {
        for host in 0..HOSTS {
            let (urls, answered) = (&urls, &answered);
            // Each round has a finding that is told only once, and one whose count grows.
            scope.spawn(move || {
                for round in 1..=ROUNDS {
                    let tallies =
                        vec![tally("all", Confirmed, "aaaa", round), tally(&format!("r{round}"), Suspected, "aaaa", 1)];
                    let dispatch = dispatch(&host.to_string(), "aaaa", tallies);
                    let mut urls = urls.iter().cycle().skip((host + round) as usize);
                    crate::harness::within_a_minute(|| send(urls.next()?, &dispatch).ok()).unwrap();
                    answered.fetch_add(1, Relaxed);
                    thread::sleep(Duration::from_millis(20));
                }
            });
        }
        after(20);
        hives[1].write().unwrap().process = None;
        after(50);
        postgres.crash();
        let first = hives[0].read().unwrap();
        first.until("it is not ready", || first.get("/-/ready").0 == 503);
        assert!(first.get("/metrics").1.contains("racewatch_hive_database_healthy 0"));
        postgres.launch();
        hives[1].write().unwrap().launch();
    });
    let mut expected: Vec<_> = (1..=ROUNDS).map(|round| (format!("r{round}"), HOSTS, HOSTS)).collect();
    expected.push(("all".into(), HOSTS, HOSTS * ROUNDS));
    expected.sort();
    hives.iter().for_each(|hive| assert_eq!(hive.read().unwrap().totals(), expected));

    let (url, certificate) = postgres.tls_url();
    let unchecked = Hive::prepare(&format!("{url}?sslmode=require")).command().output().unwrap();
    assert!(stderr(&unchecked).contains("certificate") && !stderr(&unchecked).contains("unneeded"), "{unchecked:?}");
    let mut encrypted = Hive::prepare(&url);
    encrypted.arguments.push(format!("--database-ca-file={}", certificate.display()));
    encrypted.launch();
    assert_eq!(encrypted.totals(), expected);
}
