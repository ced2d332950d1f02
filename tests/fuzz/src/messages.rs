//! What a hive and its hosts say to each other. Neither trusts the other.

use std::path::Path;

use racewatch_daemon::config::Config;
use racewatch_daemon::fleet::{Bookmarks, Courier};
use racewatch_hive::Replica;
use racewatch_report::json;
use racewatch_store::{Archive, Build, Query};
use serde_json::json;

use crate::texts::{KINDS, show};
use crate::{Parser, Specimen};

pub const PARSERS: [Parser; 2] = [
    Parser { name: "dispatch", specimens: || vec![dispatch()], feed: take, is_text: true },
    Parser { name: "answer", specimens: || vec![answer()], feed: heed, is_text: true },
];

fn dispatch() -> Specimen {
    let (report, builds) = (json::read(KINDS).unwrap(), json!([{"module": "shop", "id": "abcd"}]));
    let finding = &report.findings[0];
    let summary = json!({
        "kind": finding.kind, "verdict": finding.verdict, "builds": builds, "is_withdrawn": false, "count": 3,
        "first_seen": 5, "last_seen": 9,
    });
    let dispatch = json!({
        "host": "a", "stamp": 2, "previous": 1, "interval": 60,
        "services": [{"name": "shop", "builds": builds, "is_watching": true, "coverage": report.coverage}],
        "findings": [{"service": "shop", "id": finding.id, "summary": summary, "evidence": finding}],
        "builds": {"abcd": {"cursor": 7, "notes": [[16, 32, "ordered", 9]]}},
    });
    Specimen::whole(&dispatch.to_string())
}

/// Whatever the hive takes, it must be able to show.
fn take(bytes: Vec<u8>) -> bool {
    let Ok(dispatch) = serde_json::from_slice(&bytes) else { return false };
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    let replica = Replica::open(&folder.path().join("hive.db").to_string_lossy(), None).unwrap();
    let is_taken = replica.take(dispatch).is_ok();
    show(&replica.report(Query::default()).unwrap());
    is_taken
}

fn answer() -> Specimen {
    let answer = json!({
        "pace": 5, "has_forgotten": true, "wanted": [{"service": "shop", "id": "1"}],
        "leases": {"shop": {"abcd": {"seat": 1, "hosts": 8}}},
        "builds": {"abcd": {"cursor": 7, "notes": [[16, 32, "ordered", 9]]}},
        "mutes": {"version": "1", "ids": ["1"]},
    });
    Specimen::whole(&answer.to_string())
}

/// Whatever the answer, the host comes back in its own time.
fn heed(bytes: Vec<u8>) -> bool {
    let Ok(answer) = serde_json::from_slice(&bytes) else { return false };
    let config = Config::parse("[hive]\nurl = 'https://hive.example'", Path::new("/"), |_| Ok(String::new()));
    let (mut courier, folder) =
        (Courier::new(config.unwrap().hive.unwrap()), tempfile::tempdir_in("/dev/shm").unwrap());
    let mut archive = Archive::open(folder.path().into(), 1 << 30, 0);
    archive.observe_builds("shop", &[Build::new("/bin/shop", "abcd".into())].into(), 0);
    let sent = courier.compose(&mut archive, &[("shop", true)], 1);
    assert!(courier.answered(&sent, answer, &mut archive) <= courier.config.interval);
    courier.counsel("shop", archive.index(), &mut Bookmarks::default());
    courier.compose(&mut archive, &[("shop", true)], 2);
    true
}
