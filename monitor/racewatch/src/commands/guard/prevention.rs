//! Guarding while watching: `--prevent` and `run --guard`.

use std::io;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::Result;
use racewatch_guard::{self as guard, Error, Outcome, Policy, Refusal};
use racewatch_model::report::{Event, Finding, Kind, Verdict};
use racewatch_model::{FileAddr, Pid};
use racewatch_probe::{Process, descendants};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{note, text};
use crate::session::Session;

/// The search for a module that is not loaded yet comes ever more rarely.
const FIRST_RETRY: Duration = Duration::from_millis(50);
const RAREST_RETRY: Duration = Duration::from_secs(5);
const PATROL_PERIOD: Duration = Duration::from_millis(500);

#[derive(Default)]
pub struct Prevention {
    /// Guard every confirmed finding, not only those that extend a guard.
    guards_all: bool,
    /// Findings of a report whose module no process has loaded yet.
    waiting: Vec<Finding>,
    next_retry: Duration,
    guarded: Vec<Finding>,
    /// What each finding was, and how many related accesses it had, when it was last tried.
    tried: FxHashMap<String, (Kind, usize)>,
    /// The accesses that have been tried as extensions of a finding's guard.
    patrolled: FxHashSet<(String, FileAddr)>,
    next_patrol: Duration,
    said: FxHashSet<String>,
}

/// Adds to a guarded finding the accesses that its guard has missed, as far as their addresses are `wanted`.
/// Returns the first of them.
pub fn widen<'a>(
    session: &mut Session,
    finding: &'a mut Finding,
    mut wanted: impl FnMut(FileAddr) -> bool,
) -> Option<&'a Event> {
    let (known, missed) = (finding.related.len(), session.patrol(finding));
    finding.related.extend(missed.into_iter().filter(|event| wanted(event.stack[0].address)));
    finding.related.get(known)
}

impl Prevention {
    pub fn new(guards_all: bool, from_report: Vec<Finding>) -> Self {
        Self { guards_all, waiting: from_report, ..Self::default() }
    }

    pub fn spawn(&mut self, command: &mut Command) -> io::Result<Child> {
        if self.waiting.is_empty() {
            return command.spawn();
        }
        let (child, outcome) = guard::launch(command, &self.waiting)?;
        self.settle_waiting(outcome.map_err(Into::into));
        for finding in self.waiting.clone() {
            self.say(format!(
                "no guard for {} yet: its code is not loaded, and it will be guarded once it is",
                finding.id
            ));
        }
        Ok(child)
    }

    /// Takes in the findings so far. `root` is the process that is watched, along with its descendants.
    pub fn step(&mut self, root: Pid, now: Duration, findings: &[Finding]) {
        if !self.waiting.is_empty() && now >= self.next_retry {
            self.next_retry = now + (now / 4).clamp(FIRST_RETRY, RAREST_RETRY);
            for process in [root].into_iter().chain(descendants(root)).filter_map(|pid| Process::open(pid).ok()) {
                if !self.waiting.is_empty() {
                    self.settle_waiting(
                        guard::add(&process, &self.waiting, Policy::AsManyAsPossible).map_err(Into::into),
                    );
                }
            }
        }
        for finding in findings {
            if self.tried.get(&finding.id) != Some(&(finding.kind, finding.related.len())) && self.wants(finding) {
                self.tried.insert(finding.id.clone(), (finding.kind, finding.related.len()));
                let pid = finding.events.first().and_then(|event| event.process).unwrap_or(root);
                self.guard(pid, finding);
            }
        }
    }

    /// Extends each guard to the accesses that the watchpoint on its variable has shown.
    pub fn patrol(&mut self, root: Pid, session: &mut Session) {
        if session.now() < self.next_patrol {
            return;
        }
        self.next_patrol = session.now() + PATROL_PERIOD;
        for mut finding in self.guarded.clone() {
            let id = finding.id.clone();
            if let Some(missed) = widen(session, &mut finding, |at| self.patrolled.insert((id.clone(), at))) {
                self.guard(missed.process.unwrap_or(root), &finding);
            }
        }
    }

    fn wants(&self, finding: &Finding) -> bool {
        let is_confirmed = finding.verdict == Verdict::Confirmed;
        is_confirmed && self.guards_all
            || self
                .guarded
                .iter()
                .any(|it| it.id == finding.id || is_confirmed && guard::concerns_same_variable(it, finding))
    }

    fn guard(&mut self, pid: Pid, finding: &Finding) {
        let add = || Ok(guard::add(&Process::open(pid)?, std::slice::from_ref(finding), Policy::AsManyAsPossible)?);
        let result: Result<Outcome> = add();
        match result {
            Ok(outcome) => self.record(outcome),
            Err(error) => self.say(format!("no guard for {}: {error}", finding.id)),
        }
    }

    fn settle_waiting(&mut self, result: Result<Outcome>) {
        match result {
            Ok(mut outcome) => {
                let unloaded = outcome.refused.extract_if(.., |(_, refusal)| matches!(refusal, Refusal::NotLoaded(_)));
                let unloaded: Vec<String> = unloaded.map(|(id, _)| id).collect();
                self.waiting.retain(|finding| unloaded.contains(&finding.id));
                self.record(outcome);
            }
            Err(error) if matches!(error.downcast_ref(), Some(Error::Exited)) => {}
            Err(error) => {
                for finding in std::mem::take(&mut self.waiting) {
                    self.say(format!("no guard for {}: {error}", finding.id));
                }
            }
        }
    }

    fn record(&mut self, outcome: Outcome) {
        outcome.refused.iter().for_each(|(id, refusal)| self.say(text::refusal(id, refusal)));
        for guard in outcome.guards {
            self.say(format!("guarding {} (regions: {})", text::subject(&guard), guard.regions.len()));
            self.guarded.retain(|known| guard.findings.iter().all(|finding| finding.id != known.id));
            self.guarded.extend(guard.findings);
        }
    }

    fn say(&mut self, text: String) {
        if !self.said.contains(&text) {
            note(&text);
            self.said.insert(text);
        }
    }
}
