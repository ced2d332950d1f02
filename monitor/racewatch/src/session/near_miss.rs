//! Races that are too rare to collide: threads that take turns on the same bytes, with nothing to order them.

use super::Session;
use super::collision::Arrival;

impl Session {
    /// Two threads at sites that are known to meet on the same objects, though these two may be on different ones.
    pub(super) fn missed_narrowly(&mut self, first: &Arrival, second: &Arrival) -> Option<()> {
        let view = self.targets.get(first.hit.thread.pid)?.view();
        let snapshots = [first.hit.snapshot.as_deref()?, second.hit.snapshot.as_deref()?];
        let sides = [(first.access.site, snapshots[0]), (second.access.site, snapshots[1])];
        if self.lookahead.may_be_ordered(view, first.bytes.address, sides) {
            return None;
        }
        let meeting = self.meeting(first, second, first.bytes);
        let mut collision = self.collision(meeting, [self.catch(first)?, self.catch(second)?], None)?;
        collision.key.is_near_miss = true;
        self.enter(collision, meeting, [first, second]);
        Some(())
    }
}
