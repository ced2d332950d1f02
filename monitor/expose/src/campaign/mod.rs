//! Many runs of one command. The first observes; then each forces what promises most, and every fifth takes random
//! priorities instead.

mod hints;
mod shrink;

use std::process::ExitStatus;
use std::time::{Duration, Instant};

use racewatch_model::report::{Finding, Target};
use rustc_hash::{FxHashMap, FxHashSet};

pub(crate) use self::shrink::Shrunk;
use crate::code::{Catalogue, Code, PointId};
use crate::delay::{Delay, Spot};
use crate::direct::Tally;
use crate::learn::GoalId;
use crate::replay::Mapper;
use crate::run::{Ending, Outcome, Setup, Stage, Streams};
use crate::{Error, Failure, Test};

/// With no timeout given, a run may take this much longer than the longest that has passed.
const SLOWER: u32 = 20;
const LONGER: Duration = Duration::from_secs(10);

/// A failure that no schedule brings back every time is given up after this many.
const MAX_SHRINKS: u32 = 3;

pub struct Settings {
    pub test: Test,
    pub runs: u32,
    pub seed: u64,
    /// Make all the runs, and do not stop at a failure.
    pub keeps_going: bool,
    pub timeout: Option<Duration>,
    pub max_delay: Duration,
    /// How long may be spent on shrinking a schedule.
    pub shrinking: Duration,
    /// If not empty, only modules with one of these in their paths are perturbed.
    pub only: Vec<String>,
    /// Bugs to go for first.
    pub wanted: Vec<Finding>,
}

/// What is kept of each run that observed.
pub(crate) struct Entry {
    pub failure: Option<Failure>,
    pub output: Option<u64>,
    /// The orders that occurred in it, and those that were forced.
    pub seen: FxHashSet<GoalId>,
    pub forced: Vec<GoalId>,
}

pub(crate) struct Failed {
    /// From 1.
    pub run: u32,
    pub outcome: Outcome,
    pub shrunk: Shrunk,
}

pub struct Campaign {
    pub(crate) settings: Settings,
    pub(crate) stage: Stage,
    pub(crate) began: Instant,
    pub(crate) entries: Vec<Entry>,
    pub(crate) failed: Option<Failed>,
    pub(crate) tallies: FxHashMap<GoalId, Tally>,
    /// Of the first run that had any.
    pub(crate) targets: Vec<Target>,
    pub(crate) threads: u64,
    pub(crate) traps: u64,
    pub(crate) holds: u64,
    pub(crate) blind: Vec<String>,
    pub(crate) last_status: Option<ExitStatus>,
    longest_pass: Option<Duration>,
    directed: u32,
}

impl Campaign {
    pub fn new(settings: Settings, catalogue: Box<dyn Catalogue>) -> Self {
        Self {
            stage: Stage::new(Code::new(catalogue, settings.only.clone()), settings.seed, settings.max_delay),
            settings,
            began: Instant::now(),
            entries: Vec::new(),
            failed: None,
            tallies: FxHashMap::default(),
            targets: Vec::new(),
            threads: 0,
            traps: 0,
            holds: 0,
            blind: Vec::new(),
            last_status: None,
            longest_pass: None,
            directed: 0,
        }
    }

    pub fn run(&mut self) -> Result<(), Error> {
        let mut shrinks = 0;
        for run in 1..=self.settings.runs {
            let is_settled =
                shrinks >= MAX_SHRINKS || self.failed.as_ref().is_some_and(|failed| failed.shrunk.is_settled());
            if self.stage.is_interrupted() || is_settled && !self.settings.keeps_going {
                break;
            }
            let outcome = self.explore(run)?;
            if outcome.failure.is_some() && !is_settled {
                let shrunk = self.shrink(&outcome)?;
                shrinks += 1;
                if self.failed.as_ref().is_none_or(|earlier| shrunk.is_better_than(&earlier.shrunk)) {
                    self.failed = Some(Failed { run, outcome, shrunk });
                }
            }
        }
        Ok(())
    }

    fn timeout(&self) -> Option<Duration> {
        let usual = self.longest_pass.map(|longest| longest * SLOWER + LONGER + self.settings.max_delay * 8);
        self.settings.timeout.or(usual)
    }

    fn plan(&mut self, run: u32) -> Vec<(Delay<PointId>, Option<GoalId>)> {
        let Stage { code, knowledge, planner, .. } = &mut self.stage;
        hints::mark(knowledge, code, &self.settings.wanted);
        let goals = planner.for_run(knowledge, code, self.directed, self.settings.runs - run + 1);
        // Once every goal has been tried, chance gets half of the runs.
        let is_spent = goals.first().is_none_or(|&best| knowledge[best].tries >= 1.0);
        if goals.is_empty() || run.is_multiple_of(if is_spent { 2 } else { 5 }) {
            return planner.priorities(knowledge, code).into_iter().map(|pause| (pause, None)).collect();
        }
        self.directed += 1;
        let mut delays: Vec<_> = goals.iter().map(|&id| (planner.delay(&knowledge[id], true), Some(id))).collect();
        delays.extend(knowledge[goals[0]].way.iter().map(|delay| (delay.clone(), None)));
        delays
    }

    fn explore(&mut self, run: u32) -> Result<Outcome, Error> {
        let plan = self.plan(run);
        let (code, known_goals) = (&self.stage.code, self.stage.knowledge.goals.len());
        for (delay, goal) in &plan {
            let goal = goal.map(|id| code.describe(&self.stage.knowledge[id]));
            tracing::debug!("run {run}: {}", goal.unwrap_or_else(|| format!("{:?}", delay.map(|&it| code.name(it)))));
        }
        let first_new = code.points.next_id();
        let mut setup = Setup {
            delays: plan
                .iter()
                .map(|(delay, goal)| (delay.map(|&point| Spot::of(&code.points, point)), *goal))
                .collect(),
            mapper: Mapper::lenient(if run == 1 { hints::delays(code, &self.settings) } else { Vec::new() }),
            observes: true,
            learns: true,
            timeout: self.timeout(),
            streams: if self.settings.runs > 1 { Streams::Compared } else { Streams::Kept },
            ending: Ending::Plain,
        };
        let mut outcome = self.stage.test(&self.settings.test, &mut setup)?;
        for played in outcome.played.iter_mut().skip(plan.len()).filter(|played| played.goal.is_none()) {
            played.goal = hints::goal_of(&self.stage.knowledge, &self.stage.code, &played.delay);
        }
        let tallies: Vec<_> = outcome.played.iter().map(|it| (it.tally.holds, it.tally.forced)).collect();
        tracing::debug!(
            "run {run}: {:?} after {:.1?}, {} traps, {tallies:?}",
            outcome.failure,
            outcome.duration,
            outcome.traps
        );

        let aimed = plan.iter().filter(|(_, goal)| goal.is_some()).count();
        let mut way = Vec::new();
        for ((delay, goal), played) in plan.into_iter().zip(&outcome.played) {
            if let Some(id) = goal {
                self.stage.knowledge.goals[id.0].tries += if aimed == 1 || played.tally.forced > 0 { 1.0 } else { 0.5 };
            }
            way.extend((played.tally.holds > 0).then_some(delay));
        }
        for goal in &mut self.stage.knowledge.goals[known_goals..] {
            if goal.points().iter().any(|&point| point >= first_new) {
                goal.way = way.clone();
            }
        }
        self.record(&outcome);
        Ok(outcome)
    }

    fn record(&mut self, outcome: &Outcome) {
        let mut forced = Vec::new();
        for played in &outcome.played {
            self.holds += u64::from(played.tally.holds);
            let Some(id) = played.goal else { continue };
            self.tallies.entry(id).or_default().add(&played.tally);
            self.stage.knowledge.goals[id.0].is_forced |= played.tally.forced > 0;
            forced.extend((played.tally.forced > 0).then_some(id));
        }
        let mut seen = std::mem::take(&mut self.stage.knowledge.seen_in_run);
        seen.extend(&forced);
        self.entries.push(Entry { failure: outcome.failure, output: outcome.output, seen, forced });
        if self.targets.is_empty() {
            self.targets = outcome.targets.clone();
        }
        (self.threads, self.traps) = (self.threads.max(outcome.threads), self.traps + outcome.traps);
        self.blind.extend(outcome.blind.iter().cloned());
        self.last_status = outcome.status;
        if outcome.failure.is_none() {
            if self.longest_pass.is_none() {
                self.stage.planner.usual_run = outcome.duration.saturating_sub(outcome.before_threads);
            }
            self.longest_pass = self.longest_pass.max(Some(outcome.duration));
        }
    }

    /// How well each order of the failing runs separates them from the passing ones, after Falcon, and its counts.
    pub(crate) fn suspects(&self) -> Vec<(GoalId, f64, [usize; 2])> {
        let mut counts: FxHashMap<GoalId, [usize; 2]> = FxHashMap::default();
        for entry in &self.entries {
            entry.seen.iter().for_each(|&id| counts.entry(id).or_default()[usize::from(entry.failure.is_none())] += 1);
        }
        let failures = self.entries.iter().filter(|entry| entry.failure.is_some()).count();
        let score = |[failed, passed]: [usize; 2]| failed as f64 / (failures + passed) as f64;
        let mut suspects: Vec<_> = counts
            .into_iter()
            .filter(|(_, counts)| counts[0] > 0)
            .map(|(id, counts)| (id, score(counts), counts))
            .collect();
        let pattern = |id| self.stage.knowledge[id].pair.as_ref().map(|pair| pair.pattern);
        let tie = |id| (self.stage.knowledge[id].is_forced, pattern(id), id);
        suspects.sort_by(|a, b| b.1.total_cmp(&a.1).then(tie(b.0).cmp(&tie(a.0))));
        suspects
    }
}
