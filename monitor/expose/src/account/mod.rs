//! What a campaign has found: the usual report, and beside it the failure, the races' consequences and the coverage.

mod consequences;
mod findings;
mod wording;

use std::os::unix::process::ExitStatusExt;

use racewatch_model::report::{self, Frame, Report, SCHEMA};
use serde::Serialize;

pub use self::consequences::{Consequence, Order, Race, Suspect};
pub(crate) use self::findings::hang;
use crate::campaign::{Campaign, Failed};
use crate::code::Code;
pub use crate::learn::Pattern;
use crate::learn::{Aim, Goal, GoalId};
use crate::run::Outcome;
use crate::{Failure, Schedule};

#[derive(Serialize)]
pub struct Account {
    #[serde(flatten)]
    pub report: Report,
    pub expose: Exposure,
    #[serde(skip)]
    pub schedule: Option<Schedule>,
    /// What a shell would give for the failing run, or else for the last. None if racewatch ended it.
    #[serde(skip)]
    pub status: Option<i32>,
}

#[derive(Serialize)]
pub struct Exposure {
    pub seed: u64,
    pub runs: usize,
    pub failed_runs: usize,
    pub failure: Option<Provoked>,
    pub races: Vec<Race>,
    /// The orders of the failing runs, those that best separate them from the passing runs first.
    pub patterns: Vec<Suspect>,
    pub interleavings: Interleavings,
}

#[derive(Serialize)]
pub struct Provoked {
    #[serde(flatten)]
    pub failure: Failure,
    /// From 1.
    pub run: u32,
    pub crash: Option<Crash>,
    /// None if that was not tried.
    pub passes_undelayed: Option<bool>,
    /// The path of the schedule file.
    pub schedule: Option<String>,
    /// One sentence for each.
    pub delays: Vec<String>,
    /// How often the schedule was tried, and how often the failure came back.
    pub replays: u32,
    pub reproduced: u32,
}

#[derive(Serialize)]
pub struct Crash {
    pub at: Frame,
    pub stack: Vec<Frame>,
}

#[derive(Serialize)]
pub struct Interleavings {
    /// Each pair of accesses by two threads to the same bytes, of which one writes, counts once for each order.
    pub access_orders: Counts,
    /// Pairs of places at which a thread took one lock inside another.
    pub lock_nestings: usize,
    /// Cycles among those. One is seen when it has closed.
    pub lock_cycles: Counts,
}

#[derive(Serialize)]
pub struct Counts {
    pub possible: usize,
    pub seen: usize,
    pub tried: usize,
    pub forced: usize,
}

pub(crate) fn crash(code: &Code, outcome: &Outcome) -> Option<Crash> {
    let (_, sites) = outcome.scene.crash.as_ref().filter(|_| matches!(outcome.failure, Some(Failure::Crash { .. })))?;
    let stack = code.stack(sites.iter().copied());
    Some(Crash { at: code.own_frame(&stack), stack })
}

impl Campaign {
    pub fn account(&self) -> Account {
        let (code, knowledge) = (&self.stage.code, &self.stage.knowledge);
        let status = self.failed.as_ref().map_or(self.last_status, |failed| failed.outcome.status);
        let mut blind = [self.blind.clone(), code.catalogue.problems()].concat();
        if self.targets.is_empty() {
            blind.push("The command started no thread and shared no memory, so there was nothing to delay.".into());
        }
        blind.sort();
        blind.dedup();
        let (orders, cycles) =
            (self.counts(|aim| matches!(aim, Aim::Order(_))), self.counts(|aim| matches!(aim, Aim::Cycle(_))));
        let coverage = report::Coverage {
            watches: code.points.site_count() as u64,
            duration_ms: self.began.elapsed().as_millis() as u64,
            threads: self.threads,
            threads_watched: self.threads,
            sites: code.points.site_count() as u64,
            candidates: (orders.possible + cycles.possible) as u64,
            candidates_tested: (orders.tried + cycles.tried) as u64,
            traps: self.traps,
            holds: self.holds,
            blind,
            ..Default::default()
        };
        Account {
            report: Report { schema: SCHEMA, targets: self.targets.clone(), coverage, findings: self.findings() },
            expose: Exposure {
                seed: self.settings.seed,
                runs: self.entries.len(),
                failed_runs: self.entries.iter().filter(|entry| entry.failure.is_some()).count(),
                failure: self.failed.as_ref().and_then(|failed| self.provoked(failed)),
                races: self.races(),
                patterns: self.patterns(),
                interleavings: Interleavings {
                    access_orders: orders,
                    lock_nestings: knowledge.nestings.len(),
                    lock_cycles: cycles,
                },
            },
            schedule: self.failed.as_ref().map(|failed| failed.shrunk.schedule.clone()),
            status: status.and_then(|status| status.code().or(status.signal().map(|signal| 128 + signal))),
        }
    }

    fn counts(&self, is_counted: fn(&Aim) -> bool) -> Counts {
        let count = |test: fn(&Goal) -> bool| {
            self.stage.knowledge.goals.iter().filter(|goal| is_counted(&goal.aim) && test(goal)).count()
        };
        let is_tried = |id: &GoalId| {
            let goal = &self.stage.knowledge[*id];
            is_counted(&goal.aim) && (goal.is_forced || self.tallies.get(id).is_some_and(|tally| tally.holds > 0))
        };
        Counts {
            possible: count(|_| true),
            seen: count(|goal| goal.seen > 0 || goal.is_forced),
            tried: self.stage.knowledge.ids().filter(is_tried).count(),
            forced: count(|goal| goal.is_forced),
        }
    }

    fn provoked(&self, Failed { run, outcome, shrunk }: &Failed) -> Option<Provoked> {
        Some(Provoked {
            failure: outcome.failure?,
            run: *run,
            crash: crash(&self.stage.code, outcome),
            passes_undelayed: shrunk.passes_undelayed,
            schedule: None,
            delays: shrunk
                .schedule
                .delays
                .iter()
                .map(|delay| delay.map(|it| self.stage.code.phrase(it)).to_string())
                .collect(),
            replays: shrunk.tries,
            reproduced: shrunk.failures,
        })
    }
}
