//! The threads of one process that sleep with no timeout, and for how long each has been seen to.

use std::time::Duration;

use racewatch_lookahead::{Holding, View};
use racewatch_model::Tid;
use racewatch_probe::ThreadState;
use rustc_hash::FxHashMap;

use super::blocked::Blocked;
use super::futex::Futex;

/// What is known about one sleep. It holds for as long as the thread has not run.
pub struct Sleep {
    pub switches: u64,
    /// The thread's position in the latest listing.
    pub position: usize,
    pub futex: Futex,
    pub since: Duration,
    /// Two listings have shown it.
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
}

impl Sleepers {
    pub fn update(&mut self, now: Duration, states: &[ThreadState]) {
        let mut old = std::mem::take(&mut self.all);
        self.all.reserve(old.len());
        for (position, state) in states.iter().enumerate() {
            let (Some(futex), tid, switches) = (Futex::of(state), state.counters.thread.tid, state.counters.switches)
            else {
                continue;
            };
            let sleep = match old.remove(&tid).filter(|sleep| (sleep.switches, sleep.futex) == (switches, futex)) {
                Some(sleep) => Sleep { position, is_settled: true, ..sleep },
                None => Sleep {
                    switches,
                    position,
                    futex,
                    since: now,
                    is_settled: false,
                    blocked: None,
                    held: None,
                    is_reported: false,
                    looks: 0,
                    was_met: false,
                },
            };
            self.all.insert(tid, sleep);
        }
    }

    /// Works out what the settled sleepers wait for. Those on one futex all wait for the same.
    pub fn classify(&mut self, view: View, states: &[ThreadState]) {
        let mut known: FxHashMap<Futex, Blocked> = FxHashMap::default();
        for sleep in self.all.values_mut().filter(|sleep| sleep.is_settled && sleep.blocked.is_none()) {
            let classify = || Blocked::of(view, &states[sleep.position].snapshot(), sleep.futex);
            sleep.blocked = Some(*known.entry(sleep.futex).or_insert_with(classify));
        }
    }
}
