//! Whose turn it is: each candidate is ready, resting or being watched.

use std::collections::BTreeSet;
use std::time::Duration;

use racewatch_model::{Location, Memory, Pid};
use rustc_hash::FxHashMap;

use crate::candidate::{Candidate, STRONG, Subject};
use crate::division::Division;
use crate::sites::Sites;

/// Past this many only promising candidates are taken in, and past twice as many none.
const CROWDED: usize = 40_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(u32);

/// Long shots are so many that together they would outweigh the few good candidates, so each class has its own share.
#[derive(Clone, Copy, PartialEq)]
enum Class {
    Strong,
    Weak,
}

const STRONG_SHARE: f64 = 0.85;
const LONGEST_LEAD: f64 = 0.002;

impl Class {
    fn of(weight: f32) -> Self {
        if weight >= STRONG { Self::Strong } else { Self::Weak }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// With its turn. The bits of a positive float sort as the float does.
    Ready(Class, u32),
    Resting(Duration),
    Out,
    Vacant,
}

#[derive(Default)]
pub(crate) struct Queue {
    all: Vec<(Candidate, State)>,
    tickets: FxHashMap<Subject, Ticket>,
    /// The places in `all` of those that have been forgotten.
    vacant: Vec<Ticket>,
    ready: [BTreeSet<(u32, Ticket)>; 2],
    /// How far the strong candidates are ahead of their share of the spending, in seconds.
    lead: f64,
    resting: BTreeSet<(Duration, Ticket)>,
    pub division: Division,
    pub taken_in: u64,
    pub turned_away: u64,
}

impl Queue {
    pub fn iter(&self) -> impl Iterator<Item = &Candidate> {
        self.all.iter().filter(|(_, state)| *state != State::Vacant).map(|(candidate, _)| candidate)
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
            if std::mem::replace(&mut candidate.pid, pid) != pid {
                candidate.bytes.take_if(|bytes| matches!(bytes.location.memory, Memory::Private(_)));
            }
            change(candidate);
            if matches!(state, State::Ready(..)) {
                self.make_ready(ticket, sites);
            }
            return Some(ticket);
        }
        let mut candidate = Candidate::new(subject, pid);
        change(&mut candidate);
        if self.tickets.len() >= if candidate.weight(sites) < STRONG { CROWDED } else { 2 * CROWDED } {
            self.turned_away += 1;
            return None;
        }
        self.taken_in += 1;
        let ticket = self.vacant.pop().unwrap_or(Ticket(self.all.len() as u32));
        match self.all.get_mut(ticket.0 as usize) {
            Some(place) => *place = (candidate, State::Out),
            None => self.all.push((candidate, State::Out)),
        }
        self.tickets.insert(subject, ticket);
        self.make_ready(ticket, sites);
        Some(ticket)
    }

    /// Drops the candidates that are words of memory which has gone, unless they are being watched.
    pub fn forget(&mut self, is_gone: impl Fn(&Location) -> bool) {
        let gone = self.tickets.extract_if(|subject, ticket| {
            matches!(subject, Subject::Word(word) | Subject::Guarded(word) if is_gone(word))
                && self.all[ticket.0 as usize].1 != State::Out
        });
        for (_, ticket) in gone.collect::<Vec<_>>() {
            self.set(ticket, State::Vacant);
            self.vacant.push(ticket);
        }
    }

    fn set(&mut self, ticket: Ticket, new: State) {
        match std::mem::replace(&mut self.all[ticket.0 as usize].1, new) {
            old if old == new => return,
            State::Ready(class, turn) => self.ready[class as usize].remove(&(turn, ticket)),
            State::Resting(until) => self.resting.remove(&(until, ticket)),
            State::Out | State::Vacant => false,
        };
        match new {
            State::Ready(class, turn) => self.ready[class as usize].insert((turn, ticket)),
            State::Resting(until) => self.resting.insert((until, ticket)),
            State::Out | State::Vacant => false,
        };
    }

    fn make_ready(&mut self, ticket: Ticket, sites: &Sites) {
        let candidate = self.get(ticket);
        let weight = candidate.weight(sites);
        // What this host has caught in the act, it follows up itself.
        let favour = self.division.favour(candidate.subject).max(if candidate.collisions > 0 { 1.0 } else { 0.0 });
        self.set(ticket, State::Ready(Class::of(weight), candidate.turn(weight * favour).to_bits()));
    }

    /// Deals the turns anew.
    pub fn divide(&mut self, division: Division, sites: &Sites) {
        self.division = division;
        let ready: Vec<_> = self.ready.iter().flatten().map(|&(_, ticket)| ticket).collect();
        ready.into_iter().for_each(|ticket| self.make_ready(ticket, sites));
    }

    /// The ready candidate whose turn it is.
    pub fn next(&mut self, now: Duration, sites: &Sites) -> Option<Ticket> {
        while let Some(&(_, ticket)) = self.resting.first().filter(|(until, _)| *until <= now) {
            self.make_ready(ticket, sites);
        }
        // What is learned about a site changes the turns of all its candidates. They are mended as they come up.
        loop {
            let order = if self.lead <= 0.0 { [Class::Strong, Class::Weak] } else { [Class::Weak, Class::Strong] };
            let (class, first) =
                order.into_iter().find_map(|class| Some((class, *self.ready[class as usize].first()?)))?;
            self.make_ready(first.1, sites);
            if self.ready[class as usize].first() == Some(&first) {
                return Some(first.1);
            }
        }
    }

    pub fn strong_ready(&self) -> usize {
        self.ready[Class::Strong as usize].len()
    }

    /// A watch for a candidate of this weight has cost `seconds`.
    pub fn spent(&mut self, weight: f32, seconds: f64) {
        let share = if Class::of(weight) == Class::Strong { 1.0 - STRONG_SHARE } else { -STRONG_SHARE };
        self.lead = (self.lead + share * seconds).clamp(-LONGEST_LEAD, LONGEST_LEAD);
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
