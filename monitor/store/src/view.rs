//! The stored findings as a reader sees them: which are current, which are muted, and the report that they make.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use racewatch_model::report::{CostParts, Coverage, Finding, Report, SCHEMA, Tracking};

use crate::{Error, Key, ServiceState, Summary};

/// Everything but the evidence, the lessons and the history. It is small enough to keep in memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Index {
    pub summaries: BTreeMap<Key, Summary>,
    pub services: BTreeMap<String, ServiceState>,
    pub mutes: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Entry<'a> {
    pub key: &'a Key,
    pub summary: &'a Summary,
    /// It stands, and the service still runs the code in which it was seen.
    pub is_current: bool,
    pub is_muted: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Query<'a> {
    pub service: Option<&'a str>,
    pub id: Option<&'a str>,
    /// Also the findings that are not current.
    pub includes_past: bool,
    pub limit: Option<usize>,
}

impl Index {
    pub fn entries<'a>(&'a self, service: Option<&str>) -> impl Iterator<Item = Entry<'a>> {
        let first = Key { service: service.unwrap_or_default().into(), id: String::new() };
        let summaries = self.summaries.range(first..);
        summaries.take_while(move |(key, _)| service.is_none_or(|name| name == key.service)).map(|(key, summary)| {
            let state = self.services.get(&key.service);
            let runs = state.is_some_and(|state| state.running.includes(&summary.builds));
            let is_muted = self.mutes.contains(&key.id) || state.is_some_and(|state| state.muted.contains(&key.id));
            Entry { key, summary, is_current: runs && !summary.is_withdrawn, is_muted }
        })
    }

    /// `evidence` fetches one finding.
    pub fn report(
        &self,
        query: Query,
        evidence: impl FnMut(&Key) -> Result<Option<Finding>, Error>,
    ) -> Result<Report, Error> {
        let services = self.services.iter().filter(|(name, _)| query.service.is_none_or(|service| service == *name));
        let coverage = side_by_side(services.map(|(name, state)| (&**name, &state.coverage)));
        query.report(self.entries(query.service), coverage, evidence)
    }
}

impl Query<'_> {
    /// What a user has got wrong, given the services that there are and the entries of the one that is asked for.
    pub fn mistake<'a>(&self, services: &[&str], mut entries: impl Iterator<Item = Entry<'a>>) -> Option<String> {
        if let Some(name) = self.service.filter(|name| !services.contains(name)) {
            return Some(format!("no service called {name} has been watched; there are: {}", services.join(", ")));
        }
        self.id.filter(|id| entries.all(|entry| entry.key.id != *id)).map(unknown_id)
    }

    /// The gravest first, and among those the unmuted and the latest.
    pub fn report<'a, E>(
        &self,
        entries: impl Iterator<Item = Entry<'a>>,
        mut coverage: Coverage,
        mut evidence: impl FnMut(&Key) -> Result<Option<Finding>, E>,
    ) -> Result<Report, E> {
        let is_wanted =
            |entry: &Entry| (entry.is_current || self.includes_past) && self.id.is_none_or(|id| id == entry.key.id);
        let mut entries: Vec<_> = entries.filter(is_wanted).collect();
        entries.sort_by_key(|it| Reverse((it.summary.verdict, it.is_current, !it.is_muted, it.summary.last_seen)));
        let mut findings = Vec::new();
        for entry in entries.iter().take(self.limit.unwrap_or(usize::MAX)) {
            findings.extend(evidence(entry.key)?.map(|finding| entry.describe(finding)));
        }
        if let left_out @ 1.. = entries.len() - findings.len() {
            coverage.blind.push(format!("{left_out} more findings are not shown; `racewatch findings list` has all."));
        }
        Ok(Report { schema: SCHEMA, targets: Vec::new(), coverage, findings })
    }
}

pub fn unknown_id(id: &str) -> String {
    format!("no finding has the id {id}; `racewatch findings list --all` shows those that there are")
}

/// The latest spells of several services, each with its name, as one.
pub fn side_by_side<'a>(all: impl Iterator<Item = (&'a str, &'a Coverage)> + Clone) -> Coverage {
    let spells: Vec<_> = all.clone().map(|(_, coverage)| coverage).filter(|it| it.duration_ms > 0).collect();
    let sum = |field: fn(&Coverage) -> u64| spells.iter().map(|spell| field(spell)).fold(0, u64::saturating_add);
    let total = |field: fn(&Coverage) -> f64| spells.iter().fold(0.0, |sum, spell| sum + field(spell));
    let mean = |field| total(field) / spells.len().max(1) as f64;
    let blind = all.flat_map(|(name, coverage)| coverage.blind.iter().map(move |what| format!("{name}: {what}")));
    Coverage {
        watches: sum(|it| it.watches),
        cost_percent: mean(|it| it.cost_percent),
        budget_percent: mean(|it| it.budget_percent),
        cost_ms: CostParts {
            traps: total(|it| it.cost_ms.traps),
            holds: total(|it| it.cost_ms.holds),
            arming: total(|it| it.cost_ms.arming),
            armed: total(|it| it.cost_ms.armed),
            sampling: total(|it| it.cost_ms.sampling),
            monitor: total(|it| it.cost_ms.monitor),
        },
        one_off_ms: total(|it| it.one_off_ms),
        duration_ms: spells.iter().map(|it| it.duration_ms).max().unwrap_or(0),
        target_cpu_ms: sum(|it| it.target_cpu_ms),
        threads: sum(|it| it.threads),
        threads_watched: sum(|it| it.threads_watched),
        sites: sum(|it| it.sites),
        candidates: sum(|it| it.candidates),
        candidates_tested: sum(|it| it.candidates_tested),
        traps: sum(|it| it.traps),
        holds: sum(|it| it.holds),
        suppressed: sum(|it| it.suppressed),
        blind: blind.collect(),
        ..Coverage::default()
    }
}

impl Entry<'_> {
    fn describe(&self, finding: Finding) -> Finding {
        let standing = match (self.summary.is_withdrawn, self.is_current) {
            (true, _) => "Withdrawn, by later evidence or a suppression. ",
            (false, false) => "Not seen in the build that runs now. ",
            (false, true) => "",
        };
        Finding {
            reason: format!("{standing}{}", finding.reason),
            count: self.summary.count,
            tracking: Tracking {
                service: Some(self.key.service.clone()),
                first_seen: Some(self.summary.first_seen),
                last_seen: Some(self.summary.last_seen),
                muted: self.is_muted,
                ..finding.tracking
            },
            ..finding
        }
    }
}
