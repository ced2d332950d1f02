//! Decides which guards a service's processes should have, and when a worker must go and see to it.
//!
//! Guards live in the target, so they outlast workers and the daemon. Each job reads how they stand, changes what
//! differs, and reports back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use racewatch_model::report::{Finding, Kind, Verdict};
use racewatch_store::Entry;
use serde::Deserialize;

use crate::protocol::{GuardJob, GuardOutcome, GuardTask, Lift, Passes};
use crate::select::ProcessId;

/// How often the counters are read, and what has failed is tried again.
const POLL_INTERVAL: Duration = Duration::from_secs(15);
/// Each attempt may stop the process for a moment.
const MAX_ATTEMPTS: u32 = 3;
const MAX_GUARDED_FINDINGS: usize = 64;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged, expecting = "give true, false, or a list of finding ids such as [\"3f9a1c07be42\"]")]
pub enum Prevent {
    /// Every confirmed finding, or none.
    All(bool),
    /// By id, suspected ones too.
    These(BTreeSet<String>),
}

impl Default for Prevent {
    fn default() -> Self {
        Self::All(false)
    }
}

impl Prevent {
    pub fn choose<'a>(&self, entries: impl Iterator<Item = Entry<'a>>) -> BTreeSet<String> {
        if *self == Self::All(false) {
            return BTreeSet::new();
        }
        let chosen = entries.filter(|entry| match self {
            Self::All(_) => entry.is_current && entry.summary.verdict == Verdict::Confirmed,
            Self::These(ids) => entry.is_current && ids.contains(&entry.key.id),
        });
        chosen.take(MAX_GUARDED_FINDINGS).map(|entry| entry.key.id.clone()).collect()
    }
}

/// How things should be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    pub processes: BTreeSet<ProcessId>,
    pub findings: BTreeSet<String>,
    /// The kill switch: every guard goes, whoever added it.
    pub lifts_all: bool,
}

#[derive(Clone, Debug, Default)]
struct Standing {
    outcome: Option<GuardOutcome>,
    /// At guarding the present findings, since that last succeeded.
    attempts: u32,
    is_settled: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Prevention {
    wish: Wish,
    /// The findings of the last job.
    pub findings: Vec<Finding>,
    processes: BTreeMap<ProcessId, Standing>,
    next_poll: Duration,
    pub passes: Passes,
}

/// What a finding's guard depends on: it must cover the related accesses too.
fn extent(finding: &Finding) -> (&str, Kind, usize) {
    (&finding.id, finding.kind, finding.related.len())
}

impl Prevention {
    /// News of a finding that calls for a wider guard does not wait for the next poll.
    pub fn notice(&mut self, news: &Finding) {
        if self.findings.iter().any(|known| known.id == news.id && known.related.len() < news.related.len()) {
            self.next_poll = Duration::ZERO;
        }
    }

    /// `ours` are the findings that the daemon may have guarded so far. `evidence` is called only if a job is due.
    pub fn job(
        &mut self,
        wish: Wish,
        ours: &BTreeSet<String>,
        now: Duration,
        evidence: impl FnMut(&String) -> Option<Finding>,
    ) -> Option<GuardJob> {
        let is_changed = wish != self.wish;
        self.wish = wish;
        let Wish { processes, findings, lifts_all } = &self.wish;
        let has_guards = self.has_guards();
        let is_concerned = !findings.is_empty() || !ours.is_empty() || has_guards;
        let is_unchecked = |process| self.processes.get(process).is_none_or(|it| it.outcome.is_none());
        let is_polled = is_concerned || *lifts_all && processes.iter().any(is_unchecked);
        if !(is_changed && (is_concerned || *lifts_all) || is_polled && now >= self.next_poll) {
            return None;
        }
        self.next_poll = now + POLL_INTERVAL;

        let evidence: Vec<_> = findings.iter().filter_map(evidence).collect();
        if !evidence.iter().map(extent).eq(self.findings.iter().map(extent)) {
            self.processes.values_mut().for_each(|it| (it.attempts, it.is_settled) = (0, false));
        }
        self.findings = evidence.clone();
        processes.iter().for_each(|&process| _ = self.processes.entry(process).or_default());
        let task = |(&process, standing): (&ProcessId, &mut Standing)| {
            let is_chosen = processes.contains(&process);
            let unwanted = ours.iter().filter(|id| !is_chosen || !findings.contains(*id));
            let adds = is_chosen && !evidence.is_empty() && !standing.is_settled && standing.attempts < MAX_ATTEMPTS;
            standing.attempts += u32::from(adds);
            GuardTask {
                process,
                lift: if *lifts_all { Lift::All } else { Lift::These(unwanted.cloned().collect()) },
                adds,
            }
        };
        let tasks: Vec<_> = self.processes.iter_mut().map(task).collect();
        (!tasks.is_empty()).then_some(GuardJob { findings: evidence, tasks })
    }

    /// Takes in the answer to the last job, and takes what has been lifted out of `ours`. Returns the outcomes that an
    /// operator should hear of.
    pub fn settle(&mut self, outcomes: Vec<GuardOutcome>, ours: &mut BTreeSet<String>) -> Vec<GuardOutcome> {
        let mut former = std::mem::take(&mut self.processes);
        let mut notable = Vec::new();
        for mut outcome in outcomes {
            let mut standing = former.remove(&outcome.process).unwrap_or_default();
            standing.outcome.take_if(|last| !last.is_read);
            if let Some(last) = standing.outcome.as_ref().filter(|_| !outcome.is_read) {
                outcome = GuardOutcome { before: last.after, problems: outcome.problems, ..last.clone() };
            }
            // What was counted before the daemon first looked is no news.
            let last = standing.outcome.as_ref().map_or(outcome.before, |last| last.after);
            let add = |total: &mut u64, now: u64, last| *total = total.saturating_add(now.saturating_sub(last));
            add(&mut self.passes.all, outcome.before.all, last.all);
            add(&mut self.passes.delayed, outcome.before.delayed, last.delayed);
            add(&mut self.passes.timed_out, outcome.before.timed_out, last.timed_out);

            standing.is_settled = outcome.problems.is_empty() && self.wish.findings.is_subset(&outcome.guarded);
            standing.attempts *= u32::from(!standing.is_settled);
            let was = standing.outcome.as_ref().map(|last| (last.guarded.len(), last.active)).unwrap_or_default();
            if was != (outcome.guarded.len(), outcome.active) || !outcome.problems.is_empty() {
                notable.push(outcome.clone());
            }
            if self.wish.processes.contains(&outcome.process) || !outcome.guarded.is_disjoint(ours) {
                self.processes.insert(outcome.process, Standing { outcome: Some(outcome), ..standing });
            }
        }
        ours.retain(|id| {
            self.wish.findings.contains(id) || self.outcomes().any(|it| !it.is_read || it.guarded.contains(id))
        });
        notable
    }

    fn outcomes(&self) -> impl Iterator<Item = &GuardOutcome> {
        self.processes.values().filter_map(|standing| standing.outcome.as_ref())
    }

    pub fn has_guards(&self) -> bool {
        self.outcomes().any(|outcome| !outcome.guarded.is_empty())
    }

    pub fn active_guards(&self) -> u64 {
        self.outcomes().map(|outcome| outcome.active).sum()
    }

    /// Findings that should be guarded in a process and are not, counted once for each process.
    pub fn missing_guards(&self) -> usize {
        let lacks = |outcome: &GuardOutcome, id| !outcome.guarded.contains(id) || outcome.idle.contains(id);
        self.outcomes().map(|outcome| self.wish.findings.iter().filter(|id| lacks(outcome, *id)).count()).sum()
    }
}
