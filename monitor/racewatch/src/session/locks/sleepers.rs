//! The threads of one process that sleep with no timeout, and for how long each has been seen to.

use std::cmp::Reverse;
use std::time::Duration;

use racewatch_lookahead::{Holding, View};
use racewatch_model::Tid;
use racewatch_probe::ThreadState;
use rustc_hash::FxHashMap;

use super::blocked::Blocked;
use super::futex::Futex;

const RARE_LISTING: Duration = Duration::from_millis(600);
/// How many stacks are unwound after one listing.
const LOCKS_AT_ONCE: usize = 256;
const OTHERS_AT_ONCE: usize = 16;
const MAX_HARMLESS: usize = 10_000;

/// What is known about one sleep. It holds for as long as the thread has not run.
pub struct Sleep {
    pub switches: u64,
    /// The thread's position in the latest listing.
    pub position: usize,
    pub futex: Futex,
    pub since: Duration,
    listed: Duration,
    /// It may have lasted, and is worth a look.
    pub is_settled: bool,
    pub blocked: Option<Blocked>,
    pub held: Option<Vec<Holding>>,
    /// It is part of a hang that has been reported, or waits behind one.
    pub is_reported: bool,
    /// How often its predicate has been looked at, and whether it was met the last time.
    pub looks: u32,
    pub was_met: bool,
}

#[derive(Default)]
pub struct Sleepers {
    pub all: FxHashMap<Tid, Sleep>,
    listed: Duration,
    /// The futexes that are known to be no locks. Idle threads come back to them again and again.
    harmless: FxHashMap<Futex, Blocked>,
}

impl Sleepers {
    pub fn update(&mut self, now: Duration, states: &[ThreadState]) {
        // Where listings are far apart, a hang cannot wait for a second one.
        let is_rare = now > std::mem::replace(&mut self.listed, now) + RARE_LISTING;
        for (position, state) in states.iter().enumerate() {
            let Some(futex) = Futex::of(state) else { continue };
            let (tid, switches) = (state.counters.thread.tid, state.counters.switches);
            match self.all.get_mut(&tid).filter(|sleep| (sleep.switches, sleep.futex) == (switches, futex)) {
                Some(sleep) => (sleep.position, sleep.listed, sleep.is_settled) = (position, now, true),
                None => _ = self.all.insert(tid, Sleep::new(switches, position, futex, now, is_rare)),
            }
        }
        self.all.retain(|_, sleep| sleep.listed == now);
    }

    /// Works out what some of the settled sleepers wait for: likely locks first, and then the latest to fall asleep.
    pub fn classify(&mut self, view: View, states: &[ThreadState]) {
        let mut unknown: Vec<_> = self.all.values_mut().filter(|it| it.is_settled && it.blocked.is_none()).collect();
        unknown.sort_unstable_by_key(|sleep| Reverse((sleep.futex.is_likely_lock(), sleep.since)));
        let mut found: FxHashMap<Futex, Blocked> = FxHashMap::default();
        for sleep in unknown {
            sleep.blocked = found.get(&sleep.futex).or(self.harmless.get(&sleep.futex)).copied();
            let allowance = if sleep.futex.is_likely_lock() { LOCKS_AT_ONCE } else { OTHERS_AT_ONCE };
            if sleep.blocked.is_none() && found.len() < allowance {
                let blocked = Blocked::of(view, &states[sleep.position].snapshot(), sleep.futex);
                sleep.blocked = Some(*found.entry(sleep.futex).or_insert(blocked));
            }
        }
        if self.harmless.len() > MAX_HARMLESS {
            self.harmless.clear();
        }
        let is_harmless =
            |(futex, blocked): &(Futex, Blocked)| !futex.is_likely_lock() && *blocked == Blocked::Condition;
        self.harmless.extend(found.into_iter().filter(is_harmless));
    }
}

impl Sleep {
    fn new(switches: u64, position: usize, futex: Futex, now: Duration, is_settled: bool) -> Self {
        let (blocked, held, is_reported, looks, was_met) = Default::default();
        Self {
            switches,
            position,
            futex,
            since: now,
            listed: now,
            is_settled,
            blocked,
            held,
            is_reported,
            looks,
            was_met,
        }
    }
}
