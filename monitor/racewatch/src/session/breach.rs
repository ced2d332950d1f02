//! Asks of a collision whether it would have broken a region of the thread that was held.

use racewatch_lookahead::Intrusion;
use racewatch_model::Lock;

use super::Session;
use super::collision::{Arrival, Caught, Collision, Meeting};
use super::locks::{NamedLock, kind_of};

impl Session {
    /// The held thread stood before the region and the other came by unhindered. Had the first gone a few instructions
    /// further, the other's access would have fallen inside. So nothing has to be lost for the proof.
    pub(super) fn breached(&mut self, held: &Arrival, other: &Arrival, meeting: Meeting) -> Option<()> {
        let intrusion = Intrusion {
            site: other.access.site,
            address: other.bytes.address,
            snapshot: other.hit.snapshot.as_ref()?,
            wrote: if other.access.writes() { Some(held.hit.overtaken?) } else { None },
            is_first: other.hit.value.zip(held.hit.value).is_none_or(|(theirs, ours)| {
                theirs == ours || (other.hit.address, other.hit.size) != (held.hit.address, held.hit.size)
            }),
            at_entry: held.access.entry().is_some(),
        };
        let view = self.targets.get(held.hit.thread.pid)?.view();
        let breach = self.lookahead.breach(view, held.hit.snapshot.as_ref()?, held.known?, intrusion)?;
        let only_reads = !breach.shape.is_split && !breach.first.access.writes() && !breach.last.access.writes();
        let last_read = only_reads.then_some(breach.last.time);
        let [first, last] = [breach.first, breach.last].map(|visit| {
            let name =
                |lock: &Lock| NamedLock::new(&self.catalogue, view.space, lock.address, kind_of(lock.shared), None);
            Some(Caught {
                holding: visit.locks.iter().map(name).collect(),
                ..self.caught(held, visit.access, visit.stack)?
            })
        });
        let collision = self.collision(meeting, [first?, self.catch(other)?], Some((breach.shape, last?)))?;
        self.enter(Collision { last_read, ..collision }, meeting, [held, other]);
        Some(())
    }
}
