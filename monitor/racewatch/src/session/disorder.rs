//! Tells an order violation from an ordinary race, by what the writer does just before and after its store.

use racewatch_engine::triage::Disorder;
use racewatch_lookahead::{Neighbour, OBJECT_SIZE, Prelude, Sequel};
use racewatch_model::{Access, Addr, Stored};

use super::Session;
use super::collision::Arrival;

impl Session {
    fn prelude(&mut self, arrival: &Arrival) -> Option<Prelude> {
        let view = self.targets.get(arrival.hit.thread.pid)?.view();
        Some(self.lookahead.prelude(view, arrival.hit.snapshot.as_ref()?, arrival.access.site))
    }

    /// With the disorder, the store that raised the flag, if there is one.
    pub(super) fn disorder(&mut self, sides: [&Arrival; 2]) -> Option<(Disorder, Option<Access>)> {
        let (writer, reader) = match sides.map(|side| side.access.writes()) {
            [true, false] => (sides[0], sides[1]),
            [false, true] => (sides[1], sides[0]),
            _ => return None,
        };
        let (writing, reading) = (self.prelude(writer)?, self.prelude(reader)?);
        let offset = writer.bytes.address.0.wrapping_sub(reader.bytes.address.0) as i64;
        let follows_test = reading.heeded.iter().any(|word| word.offset == offset);
        self.ledger.note(reader.access.id(), |conduct| conduct.follows_test |= follows_test);
        // A reader that has tested these very bytes is checking and acting.
        if self.search.is_update(writer.access.id()) || reading.heeded.iter().any(|word| word.offset == 0) {
            return None;
        }
        let Sequel { frees, stores, .. } = self.sequel(writer)?;
        let space = &self.targets.get(writer.hit.thread.pid)?.space;
        let is_pointer = |value: u64| writer.bytes.size == 8 && space.mapping_at(Addr(value)).is_some();
        let stored = writer.access.stored.zip(writer.hit.snapshot.as_ref()).map(|(stored, snapshot)| match stored {
            Stored::Register(reg) => snapshot.registers[reg],
            Stored::Constant(value) => value,
        });
        let clears_pointer = stored == Some(0) && sides.iter().filter_map(|side| side.hit.value).any(is_pointer);
        let is_freed = frees.iter().any(|block| writer.bytes.address.0.wrapping_sub(block.0) < OBJECT_SIZE);
        // A word that the writer changes again after the data brackets the store, as in a sequence lock.
        let is_flag = |(word, raised): &&(Neighbour, Access)| {
            let moved = Addr(writer.bytes.address.0.wrapping_add_signed(word.offset));
            reading.heeded.iter().any(|heeded| heeded.is_like(word))
                && !stores.iter().any(|later| {
                    [word.address, moved].contains(&later.address) && later.access != *raised && later.is_likely
                })
        };
        let flag = writing.stores.iter().rfind(is_flag).map(|&(_, store)| store);
        let is_wiped = clears_pointer
            || stored == Some(0)
                && matches!(writer.access.stored, Some(Stored::Constant(_)))
                && (flag.is_some() || writing.is_initialised);
        Some(match () {
            _ if is_wiped || is_freed && stored.is_none_or(|value| !is_pointer(value)) && !writing.hands_over => {
                (Disorder::UseAfterTeardown, None)
            }
            _ if writing.hands_over => {
                let first_pointer = writing.is_fresh && stored.is_some_and(is_pointer);
                (Disorder::UseBeforeInitialisation { first_pointer }, None)
            }
            _ if reading.starts_thread && reading.is_fresh => (Disorder::UseBeforeCompletion, None),
            _ if writing.wakes || flag.is_some() => {
                // A counter could still be a sequence number.
                let is_constant = |store: &Access| {
                    !self.search.is_update(store.id()) && !stores.iter().any(|it| it.access == *store && it.is_update)
                };
                (Disorder::FlagBeforeData { by_atomic: false }, flag.filter(is_constant))
            }
            _ => return None,
        })
    }
}
