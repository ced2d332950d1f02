//! Takes down a collision while the target's state still fits it: both stacks, and whose code made each access.
//! What needs debug information is left to `explain`.

use std::hash::BuildHasher;
use std::time::Duration;

use racewatch_engine::Observation;
use racewatch_engine::triage::{Code, Disorder, Validation};
use racewatch_lookahead::{Known, stack};
use racewatch_model::report::{Action, Storage};
use racewatch_model::{Access, AccessId, Bytes, Form, Length, Pid, Shape, Site, Thread, WatchId};
use racewatch_probe::Hit;
use rustc_hash::FxBuildHasher;

use super::Session;
use super::catalogue::Place;
use super::locks::NamedLock;
use super::roles::{self, Role};

/// How often the bytes are read again after a collision, to see whether they ever change.
const REREADS: u32 = 12;
const REREAD_BYTES: u64 = 32;
const LOOKS_AROUND: usize = 4;

pub struct Arrival {
    pub hit: Hit,
    pub access: Access,
    pub bytes: Bytes,
    /// The thread has yet to make the access.
    pub is_before: bool,
    pub known: Option<Known>,
}

#[derive(Clone, Copy)]
pub struct Meeting {
    watch: WatchId,
    pid: Pid,
    time: Duration,
    bytes: Bytes,
    /// What the two probes were aimed at.
    aims: [AccessId; 2],
}

/// Tells one kind of collision from another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    /// Each with the program's innermost frame.
    accesses: [(AccessId, Site); 2],
    /// The last access of a region, and whether the thread was sure to get there.
    last: Option<(Site, bool)>,
    pub is_near_miss: bool,
}

pub struct Collision {
    pub key: Key,
    pub aims: [AccessId; 2],
    pub time: Duration,
    /// The held side first.
    pub sides: [Caught; 2],
    /// The region that the held side opens, and its last access.
    pub region: Option<(Shape, Caught)>,
    /// Where that region only reads, and takes no lock: how many instructions away its last access is.
    pub last_read: Option<u32>,
    pub disorder: Option<Disorder>,
    /// The store that raised a flag too early, and its size.
    pub flag: Option<(Place, u64)>,
    pub storage: Storage,
    pub size: u64,
    pub global: Option<Place>,
}

pub struct Caught {
    pub thread: Thread,
    pub name: String,
    pub access: Access,
    pub size: u64,
    pub stack: Vec<Place>,
    pub role: Role,
    pub validation: Validation,
    pub holding: Vec<NamedLock>,
}

pub struct Reread {
    key: Key,
    pid: Pid,
    bytes: Bytes,
    left: u32,
}

impl Session {
    pub(super) fn meeting(&self, held: &Arrival, other: &Arrival, bytes: Bytes) -> Meeting {
        let (time, aims) = (held.hit.time.saturating_sub(self.origin), [held.access.id(), other.access.id()]);
        Meeting { watch: held.hit.watch, pid: held.hit.thread.pid, time, bytes, aims }
    }

    pub(super) fn collided(&mut self, [held, other]: [Arrival; 2]) -> Option<()> {
        // The kernel compared addresses alone, and could not tell what a data trap's instruction does.
        let bytes = held.bytes.overlap(&other.bytes).filter(|_| held.access.conflicts_with(&other.access))?;
        let meeting = self.meeting(&held, &other, bytes);
        if held.access.entry().or(other.access.entry()).is_none() {
            for id in meeting.aims.into_iter().filter(|&id| self.search.is_update(id)) {
                self.ledger.note(id, |conduct| conduct.updates = true);
            }
            let collision = self.collision(meeting, [self.catch(&held)?, self.catch(&other)?], None)?;
            let done = [&held, &other].into_iter().filter(|side| side.access.writes() && !side.is_before);
            self.ledger.saw_done(collision.key, done.map(|side| side.access.id()).collect());
            self.enter(collision, meeting, [&held, &other]);
        }
        self.breached(&held, &other, meeting)
    }

    pub(super) fn collision(
        &self,
        Meeting { pid, time, bytes, aims, .. }: Meeting,
        sides: [Caught; 2],
        region: Option<(Shape, Caught)>,
    ) -> Option<Collision> {
        let mut accesses = sides.each_ref().map(|side| (side.access.id(), side.stack[side.role.program_frame].site()));
        accesses.sort_unstable();
        let space = &self.targets.get(pid)?.space;
        Some(Collision {
            key: Key {
                accesses,
                last: region.as_ref().map(|(shape, last)| (last.access.site, shape.is_sure)),
                is_near_miss: false,
            },
            aims,
            time,
            sides,
            region,
            last_read: None,
            disorder: None,
            flag: None,
            storage: space.storage(bytes.address),
            size: bytes.size,
            global: self.catalogue.global(space, bytes.address),
        })
    }

    /// Counts a collision and, if it is the first of its kind, has it explained.
    pub(super) fn enter(&mut self, mut collision: Collision, meeting: Meeting, arrivals: [&Arrival; 2]) {
        let (Meeting { watch, pid, bytes, aims, .. }, key, sides) = (meeting, collision.key, &collision.sides);
        let is_first = self.ledger.count(key, bytes.location, arrivals[0].hit.overtaken.is_some());
        if self.search.is_locked_word(bytes.location) {
            self.ledger.synchronises(bytes.location);
        }
        if !key.is_near_miss {
            self.observe(Observation::Collided { watch, pid, accesses: aims, bytes });
        }
        // A copy that is known only by its first byte goes on beyond it.
        let is_measured =
            |side: &Caught| side.access.form == Form::Bulk && matches!(side.access.operand.length, Length::In(_));
        let is_copy = sides.iter().any(|side| side.role.code != Code::Program && !is_measured(side));
        let size =
            if is_copy { REREAD_BYTES } else { bytes.size.max(sides[0].size.min(sides[1].size)).min(REREAD_BYTES) };
        self.rereads.push(Reread { key, pid, bytes: Bytes { size, ..bytes }, left: REREADS });
        if is_first {
            self.one_off(|session| session.look_around(&mut collision, arrivals));
            self.explainer.collision(collision);
        }
    }

    /// Adds what can be learned by running both threads on from where they stand.
    fn look_around(&mut self, collision: &mut Collision, arrivals: [&Arrival; 2]) {
        for (side, [ours, theirs]) in collision.sides.iter_mut().zip([arrivals, [arrivals[1], arrivals[0]]]) {
            let last_read = collision.last_read.filter(|_| ours.hit.held);
            if let Some(since) = last_read.or((ours.access.action == Action::Read).then_some(0)) {
                side.validation = self.validation(ours, theirs, since);
            }
            let held = ours.hit.snapshot.as_ref().map(|snapshot| self.locks_held(snapshot)).unwrap_or_default();
            // The locks that are held on the way into a region are those that span it.
            if let Some((_, last)) = collision.region.as_mut().filter(|(_, last)| last.thread == side.thread) {
                last.holding.extend(held.iter().cloned());
                last.validation = side.validation;
            }
            side.holding.extend(held);
        }
        // A race may be part of a region that no sample has led to yet.
        let snapshots = arrivals.iter().filter_map(|arrival| arrival.hit.snapshot.as_ref());
        for snapshot in snapshots.filter(|_| collision.region.is_none()) {
            (0..LOOKS_AROUND).for_each(|_| self.look_ahead(snapshot, racewatch_lookahead::Place::Chosen));
        }
        if let Some((disorder, flag)) = collision.region.is_none().then(|| self.disorder(arrivals)).flatten() {
            collision.disorder = Some(disorder);
            collision.flag = flag.map(|store| (self.catalogue.place(store.site), store.operand.least_size()));
        }
    }

    pub(super) fn catch(&self, arrival: &Arrival) -> Option<Caught> {
        let view = self.targets.get(arrival.hit.thread.pid)?.view();
        let callers = stack::caller_sites(view, arrival.hit.snapshot.as_ref()?);
        self.caught(arrival, arrival.access, [arrival.access.site].into_iter().chain(callers).collect())
    }

    /// An access of the thread that has arrived, with its stack.
    pub(super) fn caught(&self, Arrival { hit, .. }: &Arrival, access: Access, stack: Vec<Site>) -> Option<Caught> {
        let stack: Vec<_> = stack.into_iter().map(|site| self.catalogue.place(site)).collect();
        let modules: Vec<_> = stack.iter().map(|place| (&*place.entry.module, place.at)).collect();
        let (snapshot, mut role) = (hit.snapshot.as_ref()?, roles::role(&access, &modules));
        if role.code == Code::Scan && roles::scans_from(&access, &snapshot.registers, hit.address) {
            role.code = Code::Copy;
        }
        Some(Caught {
            thread: hit.thread,
            name: snapshot.name.clone(),
            access,
            size: hit.size.max(access.operand.least_size()),
            role,
            validation: Validation::None,
            holding: Vec::new(),
            stack,
        })
    }

    /// Only a digest is kept, and it never leaves racewatch's memory.
    pub(super) fn reread(&mut self) {
        self.rereads.retain_mut(|Reread { key, pid, bytes, left }| {
            let mut contents = [0; REREAD_BYTES as usize];
            let size = bytes.size.min(4096 - bytes.address.0 % 4096) as usize;
            if self.targets.get(*pid).is_some_and(|target| target.view().read(bytes.address, &mut contents[..size])) {
                self.ledger.saw_contents(*key, bytes.location, FxBuildHasher.hash_one(contents));
            }
            *left -= 1;
            *left > 0
        });
    }
}
