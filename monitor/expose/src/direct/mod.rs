//! Decides which threads wait, and when they go on. Pure: time and the state of the other threads are arguments.
//!
//! A thread is only ever delayed, so whatever follows is something that the program could do by itself. A wait ends when
//! the partner comes, when no other thread can run, or at its bound. Waiting in vain halves the next wait, and a delay
//! that strikes often rests for the last part of each round, so that a hot loop still gets done.

mod cycle;
mod order;
#[cfg(test)]
mod tests;

use std::time::Duration;

use racewatch_model::{Site, Tid};

use crate::arrival::Arrival;
use crate::delay::{Delay, Kind, Spot};

pub const ROUND: Duration = Duration::from_millis(250);
const REST: Duration = Duration::from_millis(25);
/// A delay that has struck more often than this is in a loop, where speed counts for more than certainty.
const OFTEN: u32 = 8;
const SHORTEST_WAIT: Duration = Duration::from_micros(200);
/// How long a process that is about to end waits for the threads that it had overtaken.
const LAST_WORDS: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Running,
    /// It may wake by itself.
    Sleeping,
    /// Only another thread can wake it, or it has ended.
    Blocked,
}

/// A thread may go on. If it `leads`, [`Director::has_passed`] is to be called once it has made its access.
#[derive(Clone, Debug)]
pub struct Release {
    pub arrival: Arrival,
    pub leads: bool,
    /// The delay by which another thread went ahead of it.
    pub overtaken: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub holds: u32,
    /// How often the delay brought about what it is for.
    pub forced: u32,
    /// How often the bytes had changed under the thread that was overtaken.
    pub changed: u32,
    pub first_forced: Duration,
    pub last_forced: Duration,
    /// The overtaken thread's visit at that time.
    pub last_visit: u32,
}

pub struct Cue {
    pub delay: Delay<Spot>,
    pub is_active: bool,
    pub tally: Tally,
    /// What is left of the wait, at the place that goes first and at the other.
    patience: [Duration; 2],
    usual_wait: Duration,
    holds_in_round: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Why {
    /// For a partner. 0 is the side that goes first.
    Meeting {
        side: usize,
    },
    Behind {
        leader: Tid,
        grace: Duration,
    },
    BeforeOuter {
        role: usize,
    },
    BeforeInner,
    Paused {
        priority: u32,
    },
}

struct Hold {
    arrival: Arrival,
    cue: Option<usize>,
    why: Why,
    since: Duration,
    until: Duration,
}

#[derive(Default)]
pub struct Director {
    pub cues: Vec<Cue>,
    pub releases: Vec<Release>,
    holds: Vec<Hold>,
    round_began: Duration,
}

impl Tally {
    pub fn add(&mut self, other: &Self) {
        if self.forced == 0 {
            self.first_forced = other.first_forced;
        }
        self.holds = self.holds.saturating_add(other.holds);
        self.forced = self.forced.saturating_add(other.forced);
        self.changed = self.changed.saturating_add(other.changed);
    }
}

impl Cue {
    fn new(delay: Delay<Spot>) -> Self {
        let (patience, usual_wait) = ([delay.wait(); 2], Duration::ZERO);
        Self { delay, is_active: true, tally: Tally::default(), patience, usual_wait, holds_in_round: 0 }
    }

    fn is_awake(&self, into_round: Duration) -> bool {
        // A pause strikes once, and its site need not trap after that.
        let is_spent = matches!(self.delay.kind, Kind::Pause { .. }) && self.tally.forced > 0;
        self.is_active && !is_spent && (self.holds_in_round <= OFTEN || into_round < ROUND - REST)
    }

    fn full_patience(&self) -> Duration {
        let wait = self.delay.wait();
        if self.tally.forced > OFTEN { wait.min(4 * self.usual_wait + 4 * SHORTEST_WAIT) } else { wait }
    }

    /// A delay that has often worked is never given up.
    fn lose_patience(&mut self, side: usize) {
        let least = if self.tally.forced > OFTEN { 4 * SHORTEST_WAIT } else { Duration::ZERO };
        self.patience[side] = least.max(self.patience[side] / 2);
    }

    fn force(&mut self, now: Duration) {
        if self.tally.forced == 0 {
            self.tally.first_forced = now;
        }
        self.tally.forced += 1;
        self.tally.last_forced = now;
    }
}

impl Director {
    pub fn add(&mut self, delay: Delay<Spot>) -> usize {
        self.cues.push(Cue::new(delay));
        self.cues.len() - 1
    }

    /// Puts another delay in the place of one that is done with.
    pub fn replace(&mut self, index: usize, delay: Delay<Spot>) {
        self.cues[index] = Cue::new(delay);
    }

    pub fn activate(&mut self, index: usize) {
        let cue = &mut self.cues[index];
        if !std::mem::replace(&mut cue.is_active, true) {
            cue.patience = [cue.full_patience(); 2];
        }
    }

    pub fn begin_round(&mut self, now: Duration) {
        self.round_began = now;
        for cue in &mut self.cues {
            (cue.patience, cue.holds_in_round) = ([cue.full_patience(); 2], 0);
        }
    }

    /// The cues that may start a wait, or end one that has begun.
    fn live(&self, now: Duration) -> impl Iterator<Item = (usize, &Cue)> {
        let into_round = now.saturating_sub(self.round_began);
        let is_held = |index| self.holds.iter().any(|hold| hold.cue == Some(index));
        self.cues.iter().enumerate().filter(move |&(index, cue)| cue.is_awake(into_round) || is_held(index))
    }

    /// The sites that need their breakpoints.
    pub fn sites(&self, now: Duration) -> impl Iterator<Item = Site> {
        self.live(now).flat_map(|(_, cue)| cue.delay.places()).flat_map(Spot::sites).copied()
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.holds.iter().map(|hold| hold.until).min()
    }

    pub fn arrive(&mut self, now: Duration, arrival: Arrival) {
        let here = |cue: &Cue| cue.delay.places().iter().any(|spot| spot.matches(&arrival.stack));
        let cues: Vec<usize> = self.live(now).filter(|(_, cue)| here(cue)).map(|(index, _)| index).collect();
        // A leader that has come round again has done all that it was going to.
        self.release_where(|hold| hold.follows(arrival.thread.tid) && hold.cue.is_some_and(|cue| cues.contains(&cue)));
        if cues.iter().any(|&cue| self.meet(now, cue, &arrival)) {
            return;
        }
        for index in cues {
            let wait = match &mut self.cues[index].delay.kind {
                Kind::Order { .. } => self.await_partner(now, index, &arrival),
                Kind::Cycle { .. } => self.join_cycle(now, index, &arrival),
                Kind::Pause { thread, visit, priority, .. }
                    if *thread == arrival.number && [0, arrival.visit].contains(visit) =>
                {
                    let priority = *priority;
                    *visit = arrival.visit;
                    self.cues[index].force(now);
                    Some((Why::Paused { priority }, self.cues[index].delay.wait()))
                }
                Kind::Pause { .. } => None,
            };
            if let Some((why, wait)) = wait {
                return self.hold(now, arrival, Some(index), why, wait);
            }
        }
        self.releases.push(Release { arrival, leads: false, overtaken: None });
    }

    /// The thread is about to end its process. Those that it has overtaken get their turn first.
    pub fn arrive_at_exit(&mut self, now: Duration, arrival: Arrival) {
        let is_ours = |hold: &Hold| hold.arrival.thread.pid == arrival.thread.pid;
        if self.holds.iter().any(is_ours) {
            self.release_where(is_ours);
            self.hold(now, arrival, None, Why::Paused { priority: 0 }, LAST_WORDS);
        } else {
            self.releases.push(Release { arrival, leads: false, overtaken: None });
        }
    }

    pub fn has_passed(&mut self, now: Duration, tid: Tid) {
        for hold in self.holds.iter_mut().filter(|hold| hold.follows(tid)) {
            if let Why::Behind { grace, .. } = hold.why {
                hold.until = now + grace;
            }
        }
    }

    pub fn has_ended(&mut self, tid: Tid) {
        self.holds.retain(|hold| hold.arrival.thread.tid != tid);
        self.release_where(|hold| hold.follows(tid));
    }

    /// Ends the waits that are over. `activity` is asked about threads that are not held.
    pub fn look(&mut self, now: Duration, threads: &[Tid], mut activity: impl FnMut(Tid) -> Activity) {
        for hold in self.holds.iter().filter(|hold| hold.until <= now) {
            if let (Some(cue), Why::Meeting { side }) = (hold.cue, hold.why) {
                self.cues[cue].lose_patience(side);
            }
        }
        let held: Vec<Tid> = self.holds.iter().map(|hold| hold.arrival.thread.tid).collect();
        self.release_where(|hold| match hold.why {
            _ if hold.until <= now => true,
            Why::Behind { leader, .. } => held.contains(&leader) || activity(leader) != Activity::Running,
            _ => false,
        });
        // One thread can wake another and go to sleep between two looks at them, so it takes two passes.
        let mut others = threads.iter().chain(threads).filter(|tid| !held.contains(tid));
        if !held.is_empty() && held.len() == self.holds.len() && others.all(|&tid| activity(tid) == Activity::Blocked) {
            let next = (0..self.holds.len()).min_by_key(|&index| self.holds[index].turn());
            next.into_iter().for_each(|index| self.release(index, false));
        }
    }

    fn hold(&mut self, now: Duration, arrival: Arrival, cue: Option<usize>, why: Why, wait: Duration) {
        if let Some(cue) = cue {
            self.cues[cue].tally.holds += 1;
            self.cues[cue].holds_in_round += 1;
        }
        self.holds.push(Hold { arrival, cue, why, since: now, until: now + wait });
    }

    fn release(&mut self, index: usize, leads: bool) {
        let Hold { arrival, cue, why, .. } = self.holds.remove(index);
        self.releases.push(Release { arrival, leads, overtaken: cue.filter(|_| matches!(why, Why::Behind { .. })) });
    }

    fn release_where(&mut self, mut is_over: impl FnMut(&Hold) -> bool) {
        for index in (0..self.holds.len()).rev() {
            if is_over(&self.holds[index]) {
                self.release(index, false);
            }
        }
    }
}

impl Hold {
    fn follows(&self, tid: Tid) -> bool {
        matches!(self.why, Why::Behind { leader, .. } if leader == tid)
    }

    /// When nothing can run, the least goes on. The side that is to go first gives way, which still forces the order.
    fn turn(&self) -> (u8, u32, Duration) {
        match self.why {
            Why::Paused { priority } => (0, u32::MAX - priority, self.since),
            Why::Meeting { side: 0 } | Why::BeforeInner => (1, 0, self.since),
            _ => (2, 0, self.since),
        }
    }
}
