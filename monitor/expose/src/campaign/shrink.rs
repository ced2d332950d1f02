//! Turns a failing run into the fewest delays that bring the failure back every time.
//!
//! Each candidate is tried as `replay` would run it. First comes no delay at all, then each delay of the run alone, then
//! each order that only failing runs have shown, and then all the run's delays, less one after another.

use std::time::{Duration, Instant};

use super::Campaign;
use crate::delay::{Delay, Kind, Spot};
use crate::learn::GoalId;
use crate::replay::{Place, Schedule};
use crate::run::{Outcome, Streams};
use crate::{Error, Failure};

/// So many failures in a row settle it.
const TRIES: u32 = 12;
/// A delay is kept only if the failure comes back in so many tries without it.
const QUICK_TRIES: u32 = 3;
const SINGLES: usize = 8;
/// A replay may meet a busier machine, so its threads wait longer for their partners.
const LEAST_WAIT_MS: u32 = 250;

#[derive(Clone)]
struct Candidate {
    delay: Delay<Place>,
    goal: Option<GoalId>,
}

#[derive(Clone)]
pub(crate) struct Shrunk {
    pub schedule: Schedule,
    /// Those of the schedule's delays that have one.
    pub goals: Vec<GoalId>,
    /// How often it was tried, and how often the failure came back.
    pub tries: u32,
    pub failures: u32,
    /// None if that was not tried.
    pub passes_undelayed: Option<bool>,
    /// What came of forcing the other order of each goal: a failure, or else the digest of the output.
    pub reversed: Vec<(GoalId, Option<Failure>, Option<u64>)>,
}

impl Shrunk {
    /// Whether further runs could not give a better schedule.
    pub fn is_settled(&self) -> bool {
        self.failures == self.tries
    }

    pub fn is_better_than(&self, other: &Self) -> bool {
        let worth = |it: &Self| (f64::from(it.failures) + 0.5) / (f64::from(it.tries) + 2.0);
        worth(self) > worth(other)
    }
}

struct Shrinker<'a> {
    campaign: &'a mut Campaign,
    best: Shrunk,
    /// A try that takes longer has passed.
    limit: Duration,
    /// No try begins after this.
    end: Instant,
}

impl Campaign {
    pub(super) fn shrink(&mut self, outcome: &Outcome) -> Result<Shrunk, Error> {
        let failure = outcome.failure.unwrap_or(Failure::Check);
        let timeout = self.timeout().filter(|_| failure == Failure::Timeout);
        let mut played: Vec<_> = outcome.played.iter().filter(|played| played.tally.holds > 0).collect();
        let is_cycle = |delay: &Delay<Spot>| matches!(delay.kind, Kind::Cycle { .. }) && failure == Failure::Deadlock;
        played.sort_by_key(|it| std::cmp::Reverse((it.tally.forced > 0, is_cycle(&it.delay), it.tally.last_forced)));
        let all: Vec<_> = played.iter().map(|played| self.candidate(&played.delay, played.goal)).collect();
        // A thread that waited in vain at earlier visits is sent straight to the one that counted.
        let direct = played.iter().zip(&all).take(2).filter_map(|(played, candidate)| {
            let mut direct = candidate.clone();
            let Kind::Order { visit, skips: skips @ false, .. } = &mut direct.delay.kind else { return None };
            (*visit, *skips) = (played.tally.last_visit, true);
            (played.tally.forced == 1 && *visit > 1).then_some(direct)
        });
        let is_order = |it: &&Candidate| !matches!(it.delay.kind, Kind::Pause { .. });
        let singles: Vec<_> = direct.chain(all.iter().filter(is_order).take(SINGLES).cloned()).collect();
        let is_pair =
            |id: &GoalId| self.stage.knowledge[*id].pair.is_some() && all.iter().all(|it| it.goal != Some(*id));
        let suspects: Vec<_> = self.suspects().into_iter().map(|(id, ..)| id).filter(is_pair).take(SINGLES).collect();
        let suspects: Vec<_> = suspects.into_iter().map(|id| self.candidate_for(id)).collect();

        let schedule = Schedule::new(self.settings.test.clone(), failure, timeout);
        let blank =
            Shrunk { schedule, goals: Vec::new(), tries: 0, failures: 0, passes_undelayed: None, reversed: Vec::new() };
        let mut shrinker = Shrinker {
            best: with(&blank, &all, true),
            limit: timeout.unwrap_or(outcome.duration * 3 + self.settings.max_delay * 2),
            end: Instant::now() + self.settings.shrinking,
            campaign: self,
        };
        if !shrinker.campaign.settings.shrinking.is_zero() {
            shrinker.search(all, &singles, &suspects)?;
        }
        Ok(shrinker.best)
    }

    fn candidate(&mut self, delay: &Delay<Spot>, goal: Option<GoalId>) -> Candidate {
        let mut delay = delay.map(|spot| Place::of(&mut self.stage.code, spot));
        if !matches!(delay.kind, Kind::Pause { .. }) {
            delay.wait_ms = delay.wait_ms.max(LEAST_WAIT_MS).min(self.settings.max_delay.as_millis() as u32);
        }
        Candidate { delay, goal }
    }

    fn candidate_for(&mut self, id: GoalId) -> Candidate {
        let delay = self.stage.planner.delay(&self.stage.knowledge[id], false);
        self.candidate(&delay.map(|&point| Spot::of(&self.stage.code.points, point)), Some(id))
    }
}

fn with(base: &Shrunk, candidates: &[Candidate], slows: bool) -> Shrunk {
    let mut schedule = base.schedule.clone();
    (schedule.delays, schedule.slows) = (candidates.iter().map(|it| it.delay.clone()).collect(), slows);
    Shrunk {
        schedule,
        goals: candidates.iter().filter_map(|it| it.goal).collect(),
        tries: 0,
        failures: 0,
        ..base.clone()
    }
}

impl Shrinker<'_> {
    fn search(&mut self, all: Vec<Candidate>, singles: &[Candidate], suspects: &[Candidate]) -> Result<(), Error> {
        // A deadlock speaks for itself, and the time is better spent on its schedule.
        if self.best.schedule.failure != Failure::Deadlock || all.is_empty() {
            let undelayed = self.measure(&[], false, QUICK_TRIES)?;
            let passes = (undelayed.tries > 0).then_some(undelayed.failures < undelayed.tries);
            self.best.passes_undelayed = passes;
            if passes == Some(false) {
                self.best = Shrunk { passes_undelayed: passes, ..undelayed };
                return Ok(());
            }
        }
        // An order of two acquisitions may do by chance. One of two accesses names the variable.
        let knowledge = &self.campaign.stage.knowledge;
        let mut singles: Vec<_> = singles.iter().chain(suspects).collect();
        singles
            .sort_by_key(|it| it.goal.and_then(|id| knowledge[id].pair.as_ref()).is_some_and(|pair| !pair.is_of_data));
        let mut singles = singles.into_iter();
        let mut promising = Vec::new();
        while let Some(single) = singles.next().filter(|_| !self.is_over()) {
            if self.offer(std::slice::from_ref(single), false)? {
                promising = vec![single.clone()];
            }
        }
        for slows in [false, true] {
            if !self.is_over() {
                let fewest = self.fewest(all.clone(), slows)?;
                if self.offer(&fewest, slows)? && !slows {
                    promising = fewest;
                }
            }
        }
        // What fails only now and then may be made sure by fixing one more order.
        for extra in suspects.iter().filter(|_| !promising.is_empty()) {
            if !self.is_over() {
                self.offer(&[&promising[..], std::slice::from_ref(extra)].concat(), false)?;
            }
        }
        self.try_other_orders()
    }

    fn is_over(&mut self) -> bool {
        self.best.tries > 0 && (self.best.is_settled() || self.is_late())
    }

    fn is_late(&mut self) -> bool {
        Instant::now() > self.end || self.campaign.stage.is_interrupted()
    }

    /// Whether it is the best so far.
    fn offer(&mut self, candidates: &[Candidate], slows: bool) -> Result<bool, Error> {
        let new = self.measure(candidates, slows, TRIES)?;
        let is_best = new.failures > 0 && (self.best.failures == 0 || new.is_better_than(&self.best));
        if is_best {
            self.best = new;
        } else if self.best.failures == 0 {
            self.best.tries = self.best.tries.max(new.tries);
        }
        Ok(is_best)
    }

    fn fewest(&mut self, mut kept: Vec<Candidate>, slows: bool) -> Result<Vec<Candidate>, Error> {
        if kept.len() < 2 || self.measure(&kept, slows, QUICK_TRIES)?.failures == 0 {
            return Ok(kept);
        }
        for index in (0..kept.len()).rev() {
            let fewer = [&kept[..index], &kept[index + 1..]].concat();
            if !fewer.is_empty() && !self.is_late() && self.measure(&fewer, slows, QUICK_TRIES)?.failures == QUICK_TRIES
            {
                kept = fewer;
            }
        }
        Ok(kept)
    }

    /// Tries until the first pass.
    fn measure(&mut self, candidates: &[Candidate], slows: bool, tries: u32) -> Result<Shrunk, Error> {
        let mut new = with(&self.best, candidates, slows);
        while new.tries < tries && new.is_settled() && (new.tries == 0 || !self.is_late()) {
            let outcome = self.once(&new.schedule)?;
            if self.campaign.stage.interrupted.is_some() {
                break;
            }
            new.tries += 1;
            new.failures += u32::from(outcome.failure.is_some());
        }
        tracing::debug!("{} delays, slowed {slows}: {} of {}", candidates.len(), new.failures, new.tries);
        Ok(new)
    }

    fn once(&mut self, schedule: &Schedule) -> Result<Outcome, Error> {
        let mut setup = schedule.setup(Streams::Discarded);
        setup.timeout = Some(self.limit);
        let mut outcome = match self.campaign.stage.test(&schedule.test, &mut setup) {
            // The command has built its program anew, and differently.
            Err(Error::Unfit(_)) => Outcome::default(),
            result => result?,
        };
        outcome.failure.take_if(|failure| *failure == Failure::Timeout && schedule.failure != Failure::Timeout);
        Ok(outcome)
    }

    fn try_other_orders(&mut self) -> Result<(), Error> {
        for id in self.best.goals.clone() {
            let reverse = self.campaign.stage.knowledge.reverse(id).filter(|&other| other != id);
            let Some(reverse) = reverse.filter(|_| !self.is_late()) else { continue };
            let candidate = self.campaign.candidate_for(reverse);
            let outcome = self.once(&with(&self.best, &[candidate], false).schedule)?;
            if outcome.played.iter().any(|played| played.tally.forced > 0) {
                self.campaign.stage.knowledge.goals[reverse.0].is_forced = true;
                self.best.reversed.push((reverse, outcome.failure, outcome.output));
            }
        }
        Ok(())
    }
}
