//! One run's recent accesses to each word, and the conflicts between them.

use std::rc::Rc;
use std::time::Duration;

use racewatch_lookahead::Space;
use racewatch_model::{Form, Location, Thread};
use rustc_hash::FxHashMap;

use super::clock::Clock;
use super::goals::Knowledge;
use super::locks::Nestings;
use crate::arrival::{Actor, Arrival, Taken, Touch};
use crate::code::PointId;

const WORD: u64 = 8;
/// Of a longer access only the start is remembered.
const MAX_BYTES: u64 = 256;
const MAX_RECORDS: usize = 16;
const MAX_WORDS: usize = 100_000;
/// Two accesses of one thread that are further apart than this many steps are no region.
const REGION_STEPS: u32 = 200;

/// The earlier access of the same thread to the same bytes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Opener {
    pub point: PointId,
    pub writes: bool,
    pub step: u32,
}

#[derive(Clone)]
pub(super) struct Record {
    pub actor: Actor,
    pub thread: Thread,
    pub point: PointId,
    pub visit: u32,
    pub touch: Touch,
    pub opener: Option<Opener>,
    /// The bytes are a lock's.
    pub is_lock: bool,
    pub holds: Rc<[Taken]>,
    pub time: Duration,
    step: u32,
    informed: Rc<Clock>,
}

/// What a new actor inherits from the one that starts it.
#[derive(Clone, Default)]
pub struct Origin {
    /// What must have happened before, by the starting and joining of threads.
    certain: Clock,
    /// What did happen before in this run, by those and by reading what another has written.
    informed: Rc<Clock>,
}

#[derive(Default)]
struct Life {
    origin: Origin,
    step: u32,
    joining: Option<Actor>,
}

#[derive(Default)]
pub struct History {
    lives: FxHashMap<Actor, Life>,
    words: FxHashMap<Location, Vec<Record>>,
    nestings: Nestings,
}

impl History {
    /// Takes the actor's next step.
    fn advance(&mut self, actor: Actor) -> &mut Life {
        let joined = self.lives.get_mut(&actor).and_then(|life| life.joining.take());
        let ended = joined.and_then(|other| Some((other, self.lives.remove(&other)?)));
        let life = self.lives.entry(actor).or_default();
        if let Some((other, ended)) = ended {
            life.origin.certain.merge(&ended.origin.certain);
            life.origin.certain.see(other, u32::MAX);
            Rc::make_mut(&mut life.origin.informed).merge(&ended.origin.informed);
        }
        life.step += 1;
        life
    }

    pub fn step_of(&self, actor: Actor) -> u32 {
        self.lives.get(&actor).map_or(0, |life| life.step)
    }

    pub fn fork(&mut self, parent: Actor) -> Origin {
        let life = self.advance(parent);
        let mut origin = life.origin.clone();
        origin.certain.see(parent, life.step);
        origin
    }

    pub fn begin(&mut self, actor: Actor, origin: Origin) {
        self.lives.insert(actor, Life { origin, ..Life::default() });
    }

    /// By its next step, `actor` will have waited for the end of `other`.
    pub fn join(&mut self, actor: Actor, other: Actor) {
        self.advance(actor).joining = Some(other).filter(|&other| other != actor);
    }

    /// Notes that the thread goes on from its breakpoint.
    pub fn pass(&mut self, now: Duration, arrival: &Arrival, space: &Space, knowledge: &mut Knowledge) {
        let step = self.advance(arrival.actor).step;
        knowledge.visit(now, arrival);
        if self.words.len() > MAX_WORDS {
            self.words.clear();
        }
        for &touch in &arrival.touches {
            let Arrival { actor, thread, point, visit, .. } = *arrival;
            let (holds, informed) = (arrival.holds.clone(), self.lives[&actor].origin.informed.clone());
            let is_lock = arrival.wants.is_some() || holds.iter().any(|it| it.lock.location == touch.bytes.location);
            let record =
                Record { actor, thread, point, visit, touch, opener: None, is_lock, holds, time: now, step, informed };
            self.touch(record, space, knowledge);
        }
    }

    /// Notes that the thread is about to block for a lock while it holds others.
    pub fn nest(&mut self, now: Duration, arrival: &Arrival, knowledge: &mut Knowledge) {
        self.nestings.add(now, arrival, knowledge);
    }

    fn touch(&mut self, mut new: Record, space: &Space, knowledge: &mut Knowledge) {
        let (Touch { access, bytes, clears, is_own, .. }, actor) = (new.touch, new.actor);
        let start = bytes.location.offset;
        let words = (start / WORD..start.saturating_add(bytes.size.min(MAX_BYTES)).div_ceil(WORD))
            .map(|word| Location { offset: word * WORD, ..bytes.location });
        let earlier = || {
            let records = words.clone().filter_map(|word| self.words.get(&word)).flatten();
            // A stack that is each one's own has passed from a thread that has ended to a new one.
            let is_reused = |old: &Record| old.touch.is_own && is_own && old.actor != actor;
            records.filter(move |old| old.touch.bytes.overlap(&bytes).is_some() && !is_reused(old))
        };
        let own = earlier().filter(|old| old.actor == actor).max_by_key(|old| old.step);
        new.opener = own
            .filter(|old| old.point != new.point && new.step.saturating_sub(old.step) <= REGION_STEPS)
            .map(|old| Opener { point: old.point, writes: old.touch.access.writes(), step: old.step });

        let Some(Life { origin, .. }) = self.lives.get_mut(&actor) else { return };
        let others = || earlier().filter(|old| old.actor != actor && !origin.certain.has_seen(old.actor, old.step));
        for old in others().filter(|old| old.touch.access.writes() || access.writes()) {
            knowledge.conflict(old, &new, !origin.informed.has_seen(old.actor, old.step), space);
        }
        let source = others().filter(|old| old.touch.access.writes()).max_by_key(|old| old.time);
        if let Some(source) = source.filter(|_| !access.writes() || access.form == Form::Atomic) {
            let informed = Rc::make_mut(&mut origin.informed);
            informed.merge(&source.informed);
            informed.see(source.actor, source.step);
        }

        for word in words {
            // Freed memory will be another object's.
            if clears && access.form == Form::Bulk {
                self.words.remove(&word);
                continue;
            }
            let records = self.words.entry(word).or_default();
            records.retain(|old| (old.actor, old.point, old.touch.bytes.address) != (actor, new.point, bytes.address));
            if records.len() >= MAX_RECORDS {
                records.remove(0);
            }
            records.push(new.clone());
        }
    }
}
