//! Turns a lock-order inversion into a deadlock.
//!
//! Threads first gather before their outer locks. One that waited with a lock in hand would stop its partner at some
//! other use of that lock, long before the nesting. The last to come goes ahead, and at its inner lock wakes the thread
//! that is about to take just that one. So it goes round, until the cycle closes.

use std::time::Duration;

use super::{Director, Hold, Why};
use crate::arrival::Arrival;
use crate::delay::Kind;

impl Director {
    pub(super) fn join_cycle(&mut self, now: Duration, index: usize, arrival: &Arrival) -> Option<(Why, Duration)> {
        let cue = &self.cues[index];
        let Kind::Cycle { nestings } = &cue.delay.kind else { return None };
        let (wanted, wait) = (arrival.wants?, cue.delay.wait());
        let ours = || self.holds.iter().enumerate().filter(|(_, hold)| hold.cue == Some(index));
        let inside = || ours().map(|(_, hold)| hold).filter(|hold| hold.why == Why::BeforeInner);

        if !arrival.holds.is_empty() && nestings.iter().any(|[_, inner]| inner.matches(&arrival.stack)) {
            let wants_it = |hold: &Hold| hold.arrival.wants.is_some_and(|lock| lock.excludes(&wanted));
            let next = ours().find(|(_, hold)| matches!(hold.why, Why::BeforeOuter { .. }) && wants_it(hold));
            let is_awaited = inside().any(|hold| arrival.blocks(&hold.arrival));
            if closes(arrival, inside().map(|hold| &hold.arrival).collect()) {
                self.cues[index].force(now);
                self.release_where(|hold| hold.cue == Some(index));
            } else if let Some((next, _)) = next {
                self.release(next, false);
                return Some((Why::BeforeInner, wait));
            } else if is_awaited {
                self.release_where(|hold| hold.why == Why::BeforeInner && arrival.blocks(&hold.arrival));
            }
            return None;
        }

        let roles = || (0..nestings.len()).filter(|&role| nestings[role][0].matches(&arrival.stack));
        let (role, is_shared_role) = (roles().next()?, roles().count() > 1);
        let mut others = Vec::new();
        for (_, hold) in ours() {
            let is_other = hold.why != Why::BeforeOuter { role } || is_shared_role;
            let lock = hold.arrival.wants.map(|lock| lock.location);
            if is_other && lock != Some(wanted.location) && !others.contains(&lock) {
                others.push(lock);
            }
        }
        let is_awaited = inside().any(|hold| hold.arrival.wants.is_some_and(|lock| lock.excludes(&wanted)));
        let may_wait = cue.is_awake(now.saturating_sub(self.round_began));
        (may_wait && !is_awaited && others.len() + 1 < nestings.len()).then_some((Why::BeforeOuter { role }, wait))
    }
}

/// Whether the lock that `last` wants leads, from holder to holder, back to one that it holds.
fn closes(last: &Arrival, mut waiting: Vec<&Arrival>) -> bool {
    let mut current = last;
    while let Some(holder) = waiting.iter().position(|other| other.blocks(current)) {
        current = waiting.swap_remove(holder);
        if last.blocks(current) {
            return true;
        }
    }
    false
}
