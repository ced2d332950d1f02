//! Chooses the delays of a run, and of each turn of a long one.

use std::cmp::Reverse;
use std::time::Duration;

use fastrand::Rng;

use super::{Aim, Goal, GoalId, Knowledge, Pattern};
use crate::code::{Code, PointId};
use crate::delay::{Delay, Kind};

const SLACK: Duration = Duration::from_millis(25);
/// A thread that waits at its first visit may have the whole of a short run to wait through.
const SHORT_RUN: Duration = Duration::from_millis(100);
const STANDING: usize = 4;
/// A cycle that has not closed in this many turns, about half a minute, is taken to be kept open by something.
const CYCLE_TURNS: u32 = 500;
/// Names cost time, so only this many of the best goals are checked for lying in a standard library.
const EXAMINED: usize = 400;
/// What is left of the promise of a goal that lies wholly in one.
const PLUMBING: f32 = 0.02;

pub struct Planner {
    pub random: Rng,
    pub max_wait: Duration,
    /// The longest run that passed with no delay planned.
    pub usual_run: Duration,
}

/// What forcing the goal promises, before it has been tried: much if it breaks a region or has never been seen.
fn promise(goal: &Goal) -> f32 {
    let Some(pair) = &goal.pair else { return 200.0 / goal.points().len() as f32 };
    let pattern = match pair.pattern {
        Pattern::Turns => 0.4,
        Pattern::Plain => 1.5,
        Pattern::SplitSections => 3.0,
        Pattern::SignalBeforeWait | Pattern::UseBeforeInitialisation | Pattern::UseAfterTeardown => 4.0,
        Pattern::BrokenRegion => 10.0,
        Pattern::LostUpdate => 16.0,
    };
    let is_region = matches!(pair.pattern, Pattern::SplitSections | Pattern::BrokenRegion | Pattern::LostUpdate);
    let novelty = match (goal.seen, is_region) {
        (0, true) => 1.5,
        (_, true) => 1.0,
        (0, false) if goal.is_direct || pair.is_locked => 4.0,
        (0, false) => 1.5,
        (_, false) => 0.3,
    };
    pattern * novelty
}

/// The goals for which `effort` tells how much has been spent on them, the best first.
fn ranked(knowledge: &Knowledge, code: &Code, random: &mut Rng, effort: impl Fn(&Goal) -> Option<f32>) -> Vec<GoalId> {
    let mut score = |goal: &Goal| {
        let wanted = if goal.is_wanted { 100.0 } else { 1.0 };
        Some(promise(goal) * wanted * (0.9 + random.f32() / 5.0) / (1.0 + 3.0 * effort(goal)?).powi(2))
    };
    let mut goals: Vec<_> = knowledge.ids().filter_map(|id| Some((score(&knowledge[id])?, id))).collect();
    goals.sort_by(|a, b| b.0.total_cmp(&a.0));
    goals.truncate(EXAMINED);
    for (score, id) in &mut goals {
        let points = knowledge[*id].subject();
        let plumbing = points.iter().filter(|&&point| code.is_plumbing(point)).count();
        *score *= PLUMBING.powf(plumbing as f32 / points.len() as f32);
    }
    goals.sort_by(|a, b| b.0.total_cmp(&a.0));
    goals.into_iter().map(|(_, id)| id).collect()
}

impl Planner {
    /// A delay for a whole run may skip visits; one for a turn cannot count them.
    pub fn delay(&self, goal: &Goal, may_skip: bool) -> Delay<PointId> {
        let kind = match goal.aim {
            Aim::Order([first, then]) => {
                // Every other try goes straight to the visit at which the two came closest.
                let skips = may_skip && goal.visit > 1 && goal.tries as u32 % 2 == 1;
                Kind::Order { first, then, visit: goal.visit, skips }
            }
            Aim::Cycle(ref nestings) => Kind::Cycle { nestings: nestings.clone() },
        };
        Delay::new(kind, self.wait(goal.gap))
    }

    fn wait(&self, gap: Duration) -> Duration {
        (SLACK + (2 * gap).max(self.usual_run.min(SHORT_RUN))).min(self.max_wait)
    }

    /// The goals for a run. It takes several at once if there are more fresh ones than runs left.
    pub fn for_run(&mut self, knowledge: &Knowledge, code: &Code, directed: u32, runs_left: u32) -> Vec<GoalId> {
        let goals = ranked(knowledge, code, &mut self.random, |goal| Some(goal.tries));
        let fresh = goals.iter().filter(|&&id| knowledge[id].tries == 0.0 && promise(&knowledge[id]) >= 2.0).count();
        let count = if directed < 3 { 1 } else { fresh.div_ceil(runs_left.max(1) as usize).clamp(1, 4) };
        apart(knowledge, goals, Vec::new(), count)
    }

    /// The goals for the next turn of a long run: lock cycles, races that are known to be real, those of `waiting`, which
    /// no thread has come to yet, and perhaps one more.
    pub fn for_turn(&mut self, knowledge: &Knowledge, code: &Code, now: Duration, waiting: Vec<GoalId>) -> Vec<GoalId> {
        let is_live = |point: &PointId| knowledge.is_live(*point, now);
        // A long wait keeps the run from all else, so it counts as effort.
        let effort = |goal: &Goal| {
            let length = if goal.pair.is_some() { goal.gap.div_duration_f32(SHORT_RUN) } else { 0.0 };
            goal.points().iter().all(is_live).then_some(goal.turns as f32 + length)
        };
        let mut live = ranked(knowledge, code, &mut self.random, effort);
        let mut standing = live.clone();
        standing
            .retain(|&id| knowledge[id].is_race() || knowledge[id].pair.is_none() && knowledge[id].turns < CYCLE_TURNS);
        // Of the two orders of a race, the one that promises more stands; the other has its turns among the rest.
        standing.sort_by_cached_key(|&id| {
            let goal = &knowledge[id];
            let pattern = goal.pair.as_ref().map(|pair| pair.pattern);
            (!goal.is_wanted, pattern.map(Reverse), goal.points().len(), self.random.u32(..))
        });
        let standing = apart(knowledge, standing, Vec::new(), STANDING);
        // Other delays get in the way of these, so once all have been tried they are left out of most turns.
        if !standing.is_empty() {
            live.retain(|&id| knowledge[id].gap < SLACK || knowledge[id].is_wanted || self.random.u8(..) == 0);
        }
        let is_fresh = live.iter().any(|&id| knowledge[id].turns == 0 && promise(&knowledge[id]) >= 2.0);
        let explores = standing.is_empty() || self.random.u8(..if is_fresh { 2 } else { 8 }) == 0;
        let standing = if self.random.u8(..32) == 0 { Vec::new() } else { standing };
        let chosen = apart(knowledge, waiting, standing, 2 * STANDING);
        let count = chosen.len() + usize::from(explores);
        apart(knowledge, live, chosen, count)
    }

    /// Now and then, a change point for a long run: some thread pauses the next time that it comes to some point.
    pub fn change_point(&mut self, knowledge: &Knowledge, now: Duration) -> Option<Delay<PointId>> {
        let stops = knowledge.stops.keys().filter(|(_, at)| knowledge.is_live(*at, now));
        let stops: Vec<_> = if self.random.u8(..4) == 0 { stops.collect() } else { Vec::new() };
        let &(thread, at) = self.random.choice(stops)?;
        Some(Delay::new(Kind::Pause { at, thread, visit: 0, priority: 0 }, SLACK.min(self.max_wait)))
    }

    /// Random priorities with a few change points, after PCT: each thread pauses at its first point with its own
    /// priority, and at a change point with one below all those.
    pub fn priorities(&mut self, knowledge: &Knowledge, code: &Code) -> Vec<Delay<PointId>> {
        let mut stops: Vec<_> = knowledge.stops.iter().map(|(&(thread, at), stop)| (thread, at, *stop)).collect();
        stops.sort_by_key(|(_, _, stop)| stop.position);
        stops.retain(|&(_, at, _)| !code.is_plumbing(at));
        let (wait, changes) = (self.wait(Duration::ZERO), self.random.u32(1..=3));
        let mut pauses = Vec::new();
        for priority in (0..changes).filter(|_| !stops.is_empty()) {
            let (thread, at, stop) = stops[self.random.usize(..stops.len())];
            let visit = if self.random.bool() { 1 } else { self.random.u32(1..=stop.visits.max(1)) };
            pauses.push(Delay::new(Kind::Pause { at, thread, visit, priority }, 2 * wait));
        }
        stops.sort_by_key(|&(thread, ..)| thread);
        stops.dedup_by_key(|&mut (thread, ..)| thread);
        for (thread, at, _) in stops {
            let priority = changes + self.random.u32(..1000);
            pauses.push(Delay::new(Kind::Pause { at, thread, visit: 1, priority }, wait));
        }
        pauses.iter_mut().for_each(|pause| pause.wait_ms = pause.wait_ms.min(self.max_wait.as_millis() as u32));
        pauses
    }
}

/// Adds to `chosen` until it has `count`, leaving out goals that share a point with one that is there.
fn apart(knowledge: &Knowledge, goals: Vec<GoalId>, mut chosen: Vec<GoalId>, count: usize) -> Vec<GoalId> {
    for id in goals {
        let points = knowledge[id].points();
        let clashes = |&other: &GoalId| knowledge[other].points().iter().any(|point| points.contains(point));
        if chosen.len() < count && !chosen.iter().any(clashes) {
            chosen.push(id);
        }
    }
    chosen
}
