//! The rhythm of a long run, which has to learn and to provoke at once. In each turn it takes up another goal, and in
//! each round its delays and its breakpoints are renewed.

use std::time::Duration;

use super::{Run, Stage};
use crate::delay::Spot;
use crate::direct::ROUND;
use crate::learn::GoalId;
use crate::trace::breakpoints::Breakpoints;

/// A run that has had threads for this long is taken to repeat itself.
const FIRST_TURN: Duration = Duration::from_millis(100);
const TURN: Duration = Duration::from_millis(60);
/// How long a goal stays if no thread comes to it.
const STAY: Duration = Duration::from_millis(1200);
/// Each hit earns this much time without renewal, which bounds what observing costs.
const REST_PER_HIT: Duration = Duration::from_micros(150);

#[derive(Default)]
pub(super) struct Pace {
    /// None until a process is perturbed.
    next_turn: Option<Duration>,
    next_round: Duration,
    pub rounds: u32,
    renewed: Duration,
    /// Hits that only observed, and threads started, since then.
    pub hits: u32,
    pub threads: u32,
    /// The goals that were taken up in a turn: when, their cue, and its holds at the time.
    taken_up: Vec<(GoalId, Duration, usize, u32)>,
    /// The cue of the latest change point.
    change_point: Option<usize>,
}

impl Run<'_> {
    pub(super) fn start_clock(&mut self) {
        let now = self.now();
        if self.pace.next_turn.is_none() {
            self.outcome.before_threads = now;
            (self.pace.next_turn, self.pace.next_round) = (Some(now + FIRST_TURN), now + ROUND);
            self.director.begin_round(now);
        }
    }

    pub(super) fn keep_pace(&mut self, now: Duration) {
        let Some(next_turn) = self.pace.next_turn.filter(|_| self.outcome.failure.is_none()) else { return };
        if now >= next_turn && self.setup.learns {
            self.take_turn(now);
            self.set_for_delays();
            // With many goals, choosing takes time too.
            self.pace.next_turn = Some(now + TURN.max((self.now() - now).min(ROUND) * 10));
        }
        if now >= self.pace.next_round {
            (self.pace.next_round, self.pace.rounds) = (now + ROUND, self.pace.rounds + 1);
            self.director.begin_round(now);
            if self.setup.observes && now >= self.pace.renewed + REST_PER_HIT * self.pace.hits {
                (self.pace.renewed, self.pace.hits, self.pace.threads) = (now, 0, 0);
                self.spaces.values_mut().for_each(Breakpoints::renew);
            }
            self.set_for_delays();
        }
    }

    /// The delays that the run began with stay as they are.
    fn take_turn(&mut self, now: Duration) {
        let (Stage { code, knowledge, planner, .. }, director) = (&mut *self.stage, &mut self.director);
        let earlier = std::mem::take(&mut self.pace.taken_up);
        for &(id, _, cue, _) in &earlier {
            knowledge.goals[id.0].is_forced |= director.cues[cue].tally.forced > 0;
        }
        let is_waiting = |&&(_, since, cue, holds): &&(_, _, usize, _)| {
            director.cues[cue].tally.holds == holds && now < since + STAY
        };
        let waiting: Vec<_> = earlier.iter().filter(is_waiting).copied().collect();
        let chosen = planner.for_turn(knowledge, code, now, waiting.iter().map(|it| it.0).collect());
        for &(id, _, cue, _) in earlier.iter().filter(|it| it.2 >= self.setup.delays.len()) {
            director.cues[cue].is_active = chosen.contains(&id);
        }
        if let Some(pause) = planner.change_point(knowledge, now) {
            let pause = pause.map(|&point| Spot::of(&code.points, point));
            match self.pace.change_point {
                Some(cue) => director.replace(cue, pause),
                None => {
                    self.pace.change_point = Some(director.add(pause));
                    self.goals.push(None);
                }
            }
        }
        for id in chosen {
            let cue = self.goals.iter().position(|goal| *goal == Some(id)).unwrap_or_else(|| {
                self.goals.push(Some(id));
                director.add(planner.delay(&knowledge[id], false).map(|&point| Spot::of(&code.points, point)))
            });
            director.activate(cue);
            let tally = director.cues[cue].tally;
            let kept = waiting.iter().find(|it| it.0 == id).copied();
            self.pace.taken_up.push(kept.unwrap_or((id, now, cue, tally.holds)));
            if kept.is_none() {
                knowledge.goals[id.0].turns += 1;
                tracing::debug!(
                    "{now:.2?}: {}; {} holds, {} forced",
                    code.describe(&knowledge[id]),
                    tally.holds,
                    tally.forced
                );
            }
        }
    }
}
