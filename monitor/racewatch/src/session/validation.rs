//! Looks ahead of both sides of a collision, for signs that the reader knows what it is doing.

use racewatch_engine::triage::Validation;
use racewatch_lookahead::{Load, Sequel, Store};
use racewatch_model::Stored;

use super::Session;
use super::collision::Arrival;

/// What happens this few instructions after a read is taken to belong to it.
const PROMPT: u32 = 100;
const SOON: u32 = 300;

impl Session {
    pub(super) fn sequel(&mut self, arrival: &Arrival) -> Option<Sequel> {
        let target = self.targets.get(arrival.hit.thread.pid)?;
        Some(self.lookahead.sequel(target.view(), arrival.hit.snapshot.as_ref()?, arrival.known))
    }

    /// What the reader does once it has made its last read, `since` instructions from where it stands.
    /// Also tells the ledger of words that turn out to be used for synchronisation.
    pub(super) fn validation(&mut self, reader: &Arrival, writer: &Arrival, since: u32) -> Validation {
        let (Some(reading), Some(writing)) = (self.sequel(reader), self.sequel(writer)) else {
            return Validation::Possible;
        };
        // A compiler would hoist a plain load out of a loop with no call. One that yields is taken for
        // synchronisation only if it waits for a counter, as for a ticket or a turn.
        let is_counter = self.search.is_update(writer.access.id());
        if reading.polls.iter().any(|poll| poll.site == reader.access.site && (!poll.yields || is_counter))
            || writing.fenced.contains(&writer.bytes.address)
        {
            self.ledger.synchronises(reader.bytes.location);
        }
        let is_elsewhere = |load: &&Load| load.address.0.wrapping_sub(reader.bytes.address.0) >= reader.bytes.size;
        let stores_to =
            |&Load { address, .. }: &Load| writing.stores.iter().filter(move |store| store.address == address);
        let counts_up = |store: &Store| store.is_update || self.search.is_update(store.access.id());
        let is_mark = |store: &Store| counts_up(store) || matches!(store.access.stored, Some(Stored::Constant(_)));
        let mut checks = reading
            .loads
            .iter()
            .filter(is_elsewhere)
            .filter(|load| load.time >= since && stores_to(load).next().is_some());
        let sequence = checks
            .clone()
            .find(|load| load.is_compared && load.time <= since + PROMPT && stores_to(load).any(counts_up));
        if let Some((load, target)) = sequence.zip(self.targets.get(reader.hit.thread.pid)) {
            self.ledger.synchronises(target.space.location(load.address));
        }
        match () {
            _ if reading.feeds_swap || sequence.is_some() => Validation::Prompt,
            // A word that is merely copied along with the first is more data, and no sign of a change.
            _ if checks.any(|load| load.is_compared || load.time <= since + PROMPT && stores_to(load).any(is_mark)) => {
                Validation::Possible
            }
            _ if reading.swaps_at.is_some_and(|time| time <= since + SOON) => Validation::Possible,
            _ => Validation::None,
        }
    }
}
