mod format;
mod history;
mod trouble;

use std::collections::BTreeSet;
use std::path::Path;

use racewatch_model::report::{Finding, Verdict};
use racewatch_store::{Archive, Build, Database, Query, Sighting};

const ROOMY: u64 = 1 << 30;

fn builds(id: &str) -> BTreeSet<Build> {
    [Build::new("/opt/shop/bin/shop", id.into())].into()
}

fn sighting(id: &str, verdict: Verdict, build: &str, time: u64) -> Sighting {
    let finding = serde_json::json!({
        "id": id, "kind": "data-race", "verdict": verdict, "reason": format!("Seen at {time}."), "count": 1,
        "first_seen_ms": 0, "variable": "stock", "events": [],
    });
    Sighting { finding: serde_json::from_value(finding).unwrap(), builds: builds(build), time, is_withdrawal: false }
}

fn open(folder: &Path) -> Archive {
    Archive::open(folder.into(), ROOMY, 0)
}

/// What another process would read.
fn stored(folder: &Path, includes_past: bool) -> Vec<Finding> {
    let database = Database::open(folder).unwrap();
    let query = Query { includes_past, ..Query::default() };
    database.index().unwrap().report(query, |key| database.finding(key)).unwrap().findings
}

fn ids(findings: &[Finding]) -> Vec<&str> {
    findings.iter().map(|finding| &*finding.id).collect()
}
