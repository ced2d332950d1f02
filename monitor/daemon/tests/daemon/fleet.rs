use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use racewatch_daemon::fleet::wire::{self, Answer, Dispatch, Note, Page};
use racewatch_daemon::fleet::{Bookmarks, Courier, MAX_HEARD};
use racewatch_model::{BuildId, FileAddr, Lease, Lesson, Standing};
use racewatch_store::{Archive, Build, Key, Sighting};
use serde_json::json;

use super::*;

const SHOP: &[(&str, bool)] = &[("shop", true)];

fn courier() -> Courier {
    Courier::new(parse("[hive]\nurl = 'https://hive.example:10096/'\ntoken_file = 'token'").unwrap().hive.unwrap())
}

fn build() -> BuildId {
    BuildId("abcd".into())
}

fn archive(folder: &tempfile::TempDir) -> Archive {
    let mut archive = Archive::open(folder.path().into(), 1 << 30, 0);
    archive.observe_builds("shop", &[Build::new("/bin/shop", build().0)].into(), 0);
    archive
}

fn sighting(id: u32, function: &str) -> Sighting {
    let event =
        json!({"thread": 1, "action": "write", "stack": [{"module": "m", "address": "0x1", "function": function}]});
    let finding = json!({
        "id": id.to_string(), "kind": "data-race", "verdict": "suspected", "reason": "", "count": 1, "first_seen_ms": 0,
        "events": [event],
    });
    Sighting {
        finding: serde_json::from_value(finding).unwrap(),
        builds: BTreeSet::new(),
        time: 0,
        is_withdrawal: false,
    }
}

#[test]
fn a_fault_in_the_hives_table_is_named_with_its_line() {
    let faults = [
        ("url = 'hive.example:10096'", 2, "such as https://"),
        ("url = 'https://me:secret@hive.example'", 2, "no user"),
        ("url = 'http://h'\nhost = ' '", 3, "give `host` a name"),
        ("url = 'http://h'\nca_file = 'ca.pem'", 3, "/etc/racewatch/ca.pem: there is no PEM certificate"),
        ("url = 'http://h'\nbudget = '9%'", 3, "unknown field"),
    ];
    for (table, line, cause) in faults {
        let error = parse(&format!("[hive]\n{table}")).unwrap_err();
        assert!(error.starts_with(&format!("line {line} ")) && error.contains(cause), "{error}");
    }
    assert!(!format!("{:?}", courier().config).contains("race:stats"), "the token is shown");
}

#[test]
fn the_hive_ends_with_the_hosts_counts_whatever_is_lost_on_the_way() {
    for seed in 0..4 {
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
        let (mut archive, mut courier) = (archive(&folder), courier());
        let mut hive: BTreeMap<Key, u64> = BTreeMap::new();
        for round in 0..50 {
            let is_stormy = round < 40;
            if is_stormy {
                (0..rng.u32(..40)).for_each(|_| _ = archive.record("shop", sighting(rng.u32(..400), "f")));
            }
            let dispatch = courier.compose(&mut archive, SHOP, 0);
            let (mut wanted, fate) = (BTreeSet::new(), if is_stormy { rng.u8(..8) } else { 7 });
            for tally in dispatch.findings.iter().filter(|_| fate > 0).cloned() {
                match hive.contains_key(&tally.key) || tally.evidence.is_some() {
                    true => _ = hive.insert(tally.key, tally.summary.count),
                    false => _ = wanted.insert(tally.key),
                }
            }
            // The dispatch is lost, or its answer is, or the daemon restarts.
            match fate {
                0..=2 => _ = courier.failed(String::new()),
                3 => courier = self::courier(),
                _ => _ = courier.answered(&dispatch, Answer { wanted, ..Answer::default() }, &mut archive),
            }
        }
        assert_eq!(hive, archive.index().summaries.iter().map(|(key, it)| (key.clone(), it.count)).collect(), "{seed}");
    }
}

#[test]
fn a_dispatch_fits_whatever_a_target_is_like() {
    let folder = tempfile::tempdir().unwrap();
    let (mut archive, mut courier) = (archive(&folder), courier());
    let plugins = (0..2000).map(|n| Build::new(&format!("{n}{}", "\u{1}".repeat(250)), "ab".repeat(120)));
    archive.observe_builds("hostile", &plugins.collect(), 0);
    archive.record("hostile", sighting(1, &"x".repeat(wire::MAX_BODY_BYTES)));
    let services = [("hostile", true), ("shop", true)];
    let first = courier.compose(&mut archive, &services, 0);
    courier.answered(
        &first,
        Answer { wanted: [first.findings[0].key.clone()].into(), ..Answer::default() },
        &mut archive,
    );
    let second = courier.compose(&mut archive, &services, 0);
    assert!(serde_json::to_vec(&second).unwrap().len() < wire::MAX_BODY_BYTES / 2);
    assert_eq!((&*second.services[0].name, second.services[0].builds.len()), ("shop", 1));
    assert_eq!(second.findings[0].evidence.as_ref().unwrap().events.len(), 1);
}

#[test]
fn lessons_pass_each_way_once_and_a_hive_cannot_flood_a_worker() {
    let folder = tempfile::tempdir().unwrap();
    let (mut archive, mut courier, mut bookmarks) = (archive(&folder), courier(), Bookmarks::default());
    let own =
        Lesson { build_id: build(), write: FileAddr(1), other: FileAddr(1), standing: Standing::Ordered, tries: 5 };
    let mut exchange = |addresses: std::ops::Range<u64>| {
        courier.learn(std::slice::from_ref(&own));
        let sent: Dispatch = courier.compose(&mut archive, SHOP, 0);
        let page = Page { cursor: 7, notes: addresses.map(|at| Note(at, at, Standing::Open, 0)).collect() };
        let builds = [(build(), page.clone()), (BuildId("ffff".into()), page)].into();
        courier.answered(&sent, Answer { builds, ..Answer::default() }, &mut archive);
        (sent.builds[&build()].notes.len(), courier.counsel("shop", archive.index(), &mut bookmarks).1.len())
    };
    assert_eq!([exchange(0..3), exchange(0..4), exchange(0..0)], [(1, 2), (0, 1), (0, 0)]);
    assert_eq!((1..6).map(|n| exchange(n << 20..(n << 20) + 50_000).1).sum::<usize>(), MAX_HEARD - 4);
}

#[test]
fn the_hive_sets_the_pace_within_bounds_and_its_leases_end_when_it_is_away() {
    let folder = tempfile::tempdir().unwrap();
    let (mut archive, mut courier) = (archive(&folder), courier());
    let leases: BTreeMap<_, _> = [("shop".into(), [(build(), Lease { seat: 1, hosts: 2 })].into())].into();
    let paces = [0, 7, u64::MAX].map(|pace| {
        let sent = courier.compose(&mut archive, SHOP, 0);
        courier.answered(&sent, Answer { pace, leases: leases.clone(), ..Answer::default() }, &mut archive)
    });
    assert_eq!(paces, [1, 7, 60].map(Duration::from_secs));
    let mut fail = || {
        let pause = courier.failed(String::new()).as_secs();
        (pause, courier.counsel("shop", archive.index(), &mut Bookmarks::default()).0.len())
    };
    assert_eq!([fail(), fail(), fail()], [(1, 1), (2, 1), (4, 0)]);
    assert_eq!((0..100).map(|_| fail().0).max(), Some(60));
}
