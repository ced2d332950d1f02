//! Makes sense of traps: which access each was, what it says about its site, and which two form a collision.

use racewatch_engine::{Observation, Trap};
use racewatch_lookahead::{Known, Loaded, Place, access};
use racewatch_model::report::Action;
use racewatch_model::{Aim, Form, Hold, Reg, Sighting, Site, WatchId};
use racewatch_probe::Hit;
use rustc_hash::FxHashMap;

use super::Session;
use super::collision::Arrival;

#[derive(Default)]
pub struct Traps {
    /// The access behind a data trap at each place. Finding it means decoding a function.
    behind: FxHashMap<(Site, Option<bool>), Option<Sighting>>,
    /// Sides of collisions whose other side has not been read yet.
    halves: Vec<Arrival>,
    /// Threads that were caught to be followed, and still lack a partner.
    passers: Vec<Arrival>,
}

impl Traps {
    fn behind(&mut self, loaded: &Loaded, hit: &Hit) -> Option<Sighting> {
        // A string copy has moved both its pointers just past the byte that tripped it, or to the end.
        let past = |pointer: u64| pointer.wrapping_sub(hit.address.0);
        let is_destination =
            hit.snapshot.as_ref().map(|it| past(it.registers[Reg::RDI]) <= past(it.registers[Reg::RSI]));
        let (module, site) = (&loaded.module, loaded.site(hit.ip));
        let decode = || Some(access::sighting(module, access::behind_trap(module, site.address, is_destination)?));
        *self.behind.entry((site, is_destination)).or_insert_with(decode)
    }

    pub fn forget(&mut self, watch: WatchId) {
        self.halves.retain(|half| half.hit.watch != watch);
        self.passers.retain(|passer| passer.hit.watch != watch);
    }
}

fn take(waiting: &mut Vec<Arrival>, is_wanted: impl Fn(&Arrival) -> bool) -> Option<Arrival> {
    Some(waiting.swap_remove(waiting.iter().position(is_wanted)?))
}

impl Session {
    pub(super) fn trapped(&mut self, hit: Hit) {
        let (aim, is_followed) = (self.search.aim(hit.watch, hit.probe), self.search.follows(hit.watch));
        match hit.snapshot.as_ref().filter(|_| hit.collision.is_none() && hit.overtaken.is_none()) {
            Some(seed) if matches!(aim, Some(Aim::Nesting(_))) => self.take_nestings(hit.watch, seed),
            Some(_) if is_followed => {}
            Some(seed) => self.exploring(|session| session.look_ahead(seed, Place::Chosen)),
            None => {}
        }
        let target = self.targets.get(hit.thread.pid).filter(|target| target.exec_id == hit.exec_id);
        let (Some(target), Some(aim)) = (target, aim) else { return };
        let sighting = match aim {
            Aim::Scout(_) | Aim::Nesting(_) => return,
            Aim::Site { approach, .. } | Aim::Herald(approach) => Some(Sighting::bare(approach.access, None)),
            Aim::Echo { access, .. } => Some(Sighting::bare(access, None)),
            Aim::Data { .. } | Aim::Late { .. } => {
                target.space.module_at(hit.ip).and_then(|loaded| self.traps.behind(loaded, &hit))
            }
        };
        let Some(sighting) = sighting else {
            return self.tally.undecoded_collisions += u64::from(hit.collision.is_some());
        };
        let (access, bytes) = (sighting.access, target.space.bytes(hit.address, hit.size));

        let is_before = matches!(aim, Aim::Site { .. } | Aim::Herald(_)) || access.entry().is_some();
        let known = hit.value.filter(|_| is_before).map(|value| Known { address: hit.address, size: hit.size, value });
        let caught = hit.snapshot.as_ref().zip(known).filter(|_| access.entry().is_none());
        let overtaken = hit.overtaken.is_some();
        if let Some(store) =
            caught.and_then(|(snapshot, known)| self.lookahead.write_back(target.view(), snapshot, known))
        {
            let load = target.space.module_at(hit.ip).map(|loaded| (loaded.site(hit.ip), Action::Read));
            for id in load.into_iter().chain([store.id()]) {
                self.ledger.note(id, |conduct| {
                    (conduct.updates, conduct.loses_updates) =
                        (true, conduct.loses_updates || overtaken && store.form != Form::Atomic)
                });
            }
        }
        if let Some(changes) = hit.changes {
            self.ledger.note(access.id(), |conduct| {
                conduct.changes |= changes;
                conduct.repeats += u32::from(!changes);
            });
        }
        let (time, sighting) = (hit.time.saturating_sub(self.origin), Sighting { bytes: Some(bytes), ..sighting });
        // An echo's access has been counted at its herald.
        if overtaken || !matches!(aim, Aim::Echo { .. }) {
            self.observe(Observation::Trapped(Trap {
                watch: hit.watch,
                thread: hit.thread,
                time,
                sighting,
                overtaken: overtaken.then(|| hit.collision.map_or(Hold::NEVER, |_| hit.like_value)),
            }));
        }

        let arrival = Arrival { hit, access, bytes, is_before, known };
        if arrival.hit.collision.is_some() {
            self.pair_up(arrival);
        } else if is_followed {
            let is_partner = |other: &Arrival| {
                other.hit.watch == arrival.hit.watch
                    && other.hit.thread != arrival.hit.thread
                    && other.access.conflicts_with(&access)
            };
            match take(&mut self.traps.passers, is_partner) {
                Some(other) => _ = self.missed_narrowly(&other, &arrival),
                None => self.traps.passers.push(arrival),
            }
        }
    }

    fn pair_up(&mut self, ours: Arrival) {
        let is_other_half =
            |half: &Arrival| (half.hit.watch, half.hit.collision) == (ours.hit.watch, ours.hit.collision);
        match take(&mut self.traps.halves, is_other_half) {
            Some(theirs) => _ = self.collided(if ours.hit.held { [ours, theirs] } else { [theirs, ours] }),
            None => self.traps.halves.push(ours),
        }
    }
}
