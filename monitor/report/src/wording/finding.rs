//! One finding in words: what it is, where, and when it was seen.

use racewatch_model::report::{Finding, Kind, Storage, Verdict};

use super::words::{counted, date, printable, time};

pub const RELATED: &str = "other accesses to the same bytes";

pub fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Confirmed => "confirmed",
        Verdict::Suspected => "suspected",
        Verdict::Benign => "benign",
    }
}

pub fn kind_name(kind: Kind) -> &'static str {
    match kind {
        Kind::DataRace => "data race",
        Kind::AtomicityViolation => "atomicity violation",
        Kind::OrderViolation => "order violation",
        Kind::Deadlock => "deadlock",
        Kind::LockOrderInversion => "lock-order inversion",
        Kind::LostWakeup => "lost wakeup",
    }
}

/// `atomicity violation and data race`
pub fn kinds(finding: &Finding) -> String {
    kind_name(finding.kind).to_owned() + if finding.also_data_race { " and data race" } else { "" }
}

/// What the finding is on, and where that lives: `stock.items` and `heap memory`.
pub fn subject(finding: &Finding) -> Option<(String, Option<String>)> {
    let storage = finding.storage.as_ref().map(storage);
    match &finding.variable {
        Some(variable) => Some((printable(variable), storage)),
        None => Some((storage?, None)),
    }
}

fn storage(storage: &Storage) -> String {
    match storage {
        Storage::Global { module, address, .. } => format!("a global at {}+{address}", printable(module)),
        Storage::Heap => "heap memory".to_owned(),
        Storage::MainStack => "the main thread's stack".to_owned(),
        Storage::SharedMapping => "shared memory".to_owned(),
    }
}

/// `id 7f3a91c2`, `service cache`, `seen 12 times on 3 hosts`, `first after 840 ms`
pub fn facts(finding: &Finding) -> Vec<String> {
    let tracking = &finding.tracking;
    let hosts = tracking.hosts.map(|hosts| format!(" on {}", counted(hosts, "host", "hosts")));
    let aliases: Vec<_> = tracking.aliases.iter().map(String::as_str).collect();
    let builds = tracking.builds.values().map(|ids| ids.len() as u64).max();
    let first = tracking.first_seen.map_or_else(|| format!("after {}", time(finding.first_seen_ms as f64)), date);
    let facts = [
        Some(format!("id {}", printable(&finding.id))),
        tracking.aliases.first().map(|_| format!("on stripped hosts {}", printable(&aliases.join(" or ")))),
        tracking.service.as_deref().map(|service| format!("service {}", printable(service))),
        Some(format!("seen {}{}", counted(finding.count, "time", "times"), hosts.unwrap_or_default())),
        builds.map(|builds| format!("in {}", counted(builds, "build", "builds"))),
        Some(format!("first {first}")),
        tracking.last_seen.map(|last| format!("last {}", date(last))),
        tracking.muted.then(|| "muted".to_owned()),
    ];
    facts.into_iter().flatten().collect()
}
