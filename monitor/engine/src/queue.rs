//! Whose turn it is: each candidate is ready, resting or being watched.

use std::collections::BTreeSet;
use std::time::Duration;

use racewatch_model::Pid;
use rustc_hash::FxHashMap;

use crate::candidate::{Candidate, PROMISING, Subject};
use crate::sites::Sites;

/// Past this many only promising candidates are taken in, and past twice as many none.
const CROWDED: usize = 40_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u32);

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// With its turn. The bits of a positive float sort as the float does.
    Ready(u32),
    Resting(Duration),
    Out,
}

#[derive(Default)]
pub(crate) struct Queue {
    all: Vec<(Candidate, State)>,
    tickets: FxHashMap<Subject, Ticket>,
    ready: BTreeSet<(u32, Ticket)>,
    resting: BTreeSet<(Duration, Ticket)>,
    pub turned_away: u64,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn get(&self, ticket: Ticket) -> &Candidate {
        &self.all[ticket.0 as usize].0
    }

    pub fn get_mut(&mut self, ticket: Ticket) -> &mut Candidate {
        &mut self.all[ticket.0 as usize].0
    }

    /// Applies new evidence to a candidate, which is made if need be.
    pub fn update(
        &mut self,
        subject: Subject,
        pid: Pid,
        sites: &Sites,
        change: impl FnOnce(&mut Candidate),
    ) -> Option<Ticket> {
        if let Some(&ticket) = self.tickets.get(&subject) {
            let (candidate, state) = &mut self.all[ticket.0 as usize];
            candidate.pid = pid;
            change(candidate);
            if matches!(state, State::Ready(_)) {
                self.make_ready(ticket, sites);
            }
            return Some(ticket);
        }
        let mut candidate = Candidate::new(subject, pid);
        change(&mut candidate);
        if self.all.len() >= if candidate.weight(sites) < PROMISING { CROWDED } else { 2 * CROWDED } {
            self.turned_away += 1;
            return None;
        }
        let ticket = Ticket(self.all.len() as u32);
        self.all.push((candidate, State::Out));
        self.tickets.insert(subject, ticket);
        self.make_ready(ticket, sites);
        Some(ticket)
    }

    fn set(&mut self, ticket: Ticket, new: State) {
        match std::mem::replace(&mut self.all[ticket.0 as usize].1, new) {
            old if old == new => return,
            State::Ready(turn) => self.ready.remove(&(turn, ticket)),
            State::Resting(until) => self.resting.remove(&(until, ticket)),
            State::Out => false,
        };
        match new {
            State::Ready(turn) => self.ready.insert((turn, ticket)),
            State::Resting(until) => self.resting.insert((until, ticket)),
            State::Out => false,
        };
    }

    fn make_ready(&mut self, ticket: Ticket, sites: &Sites) {
        self.set(ticket, State::Ready(self.get(ticket).turn(sites).to_bits()));
    }

    /// The ready candidate whose turn it is.
    pub fn next(&mut self, now: Duration, sites: &Sites) -> Option<Ticket> {
        while let Some(&(_, ticket)) = self.resting.first().filter(|(until, _)| *until <= now) {
            self.make_ready(ticket, sites);
        }
        // What is learned about a site changes the turns of all its candidates. They are mended as they come up.
        loop {
            let first = *self.ready.first()?;
            self.make_ready(first.1, sites);
            if self.ready.first() == Some(&first) {
                return Some(first.1);
            }
        }
    }

    pub fn take(&mut self, ticket: Ticket) {
        self.set(ticket, State::Out);
    }

    pub fn is_taken(&self, ticket: Ticket) -> bool {
        self.all[ticket.0 as usize].1 == State::Out
    }

    pub fn rest(&mut self, ticket: Ticket, until: Duration) {
        self.set(ticket, State::Resting(until));
    }

    pub fn next_wake(&self) -> Option<Duration> {
        self.resting.first().map(|&(until, _)| until)
    }
}
