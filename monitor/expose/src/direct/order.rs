//! Brings two threads to two places at once, and lets them go in the order that is wanted.

use std::time::Duration;

use super::{Director, Hold, OFTEN, Release, SHORTEST_WAIT, Why};
use crate::arrival::Arrival;
use crate::delay::Kind;

/// How long a leader that never sleeps may run on alone.
const GRACE: Duration = Duration::from_millis(30);
const HASTY_GRACE: Duration = Duration::from_micros(50);
/// How long it may take a leader to get a CPU.
const START: Duration = Duration::from_millis(500);

impl Director {
    /// Whether a partner was waiting.
    pub(super) fn meet(&mut self, now: Duration, index: usize, arrival: &Arrival) -> bool {
        let cue = &mut self.cues[index];
        let Kind::Order { first, then, visit, skips } = &cue.delay.kind else { return false };
        let fits = |leader: &Arrival, follower: &Arrival| {
            first.matches(&leader.stack) && then.matches(&follower.stack) && (!skips || follower.visit >= *visit)
        };
        let is_partner = |hold: &Hold| {
            matches!(hold.why, Why::Meeting { .. })
                && hold.arrival.may_overlap(arrival)
                && (fits(arrival, &hold.arrival) || fits(&hold.arrival, arrival))
        };
        let Some(position) = self.holds.iter().position(is_partner) else { return false };
        let waiter = self.holds.remove(position);
        let (leader, follower) = match fits(arrival, &waiter.arrival) {
            true => (arrival.clone(), waiter.arrival),
            false => (waiter.arrival, arrival.clone()),
        };
        cue.force(now);
        cue.tally.last_visit = follower.visit;
        cue.usual_wait = (3 * cue.usual_wait + now.saturating_sub(waiter.since)) / 4;
        cue.patience = [cue.full_patience(); 2];
        let grace = if cue.tally.forced > OFTEN { HASTY_GRACE } else { GRACE };
        self.hold(now, follower, Some(index), Why::Behind { leader: leader.thread.tid, grace }, START);
        self.releases.push(Release { arrival: leader, leads: true, overtaken: None });
        true
    }

    pub(super) fn await_partner(&self, now: Duration, index: usize, arrival: &Arrival) -> Option<(Why, Duration)> {
        let cue = &self.cues[index];
        let Kind::Order { first, then, visit, skips } = &cue.delay.kind else { return None };
        let side = match then.matches(&arrival.stack) && (!skips || arrival.visit >= *visit) {
            true => 1,
            false => first.matches(&arrival.stack).then_some(0)?,
        };
        let wait = if side == 1 && arrival.visit == *visit { cue.delay.wait() } else { cue.patience[side] };
        let may_wait = wait >= SHORTEST_WAIT && cue.is_awake(now.saturating_sub(self.round_began));
        may_wait.then_some((Why::Meeting { side }, wait))
    }
}
