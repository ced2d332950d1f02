//! Takes down a collision while the target's state still fits it: both stacks, and whose code made each access.
//! What needs debug information is left to `explain`.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use racewatch_engine::Observation;
use racewatch_engine::triage::{Code, Validation};
use racewatch_lookahead::{Known, stack};
use racewatch_model::report::Storage;
use racewatch_model::{Access, AccessId, Bytes, FileAddr, Pid, Site, Thread};
use racewatch_probe::Hit;
use rustc_hash::FxBuildHasher;

use super::Session;
use super::catalogue::Entry;
use super::roles::{self, Role};

/// How often the bytes are read again after a collision, to see whether they ever change.
const REREADS: u32 = 12;
const REREAD_BYTES: u64 = 32;

pub struct Arrival {
    pub hit: Hit,
    pub access: Access,
    pub bytes: Bytes,
    pub known: Option<Known>,
}

/// Tells one kind of collision from another: the two accesses, each with the program's innermost frame.
pub type Key = [(AccessId, Site); 2];

pub struct Collision {
    pub key: Key,
    pub time: Duration,
    /// The held side first.
    pub sides: [Caught; 2],
    pub storage: Storage,
    pub size: u64,
    pub global: Option<(Arc<Entry>, FileAddr)>,
}

pub struct Caught {
    pub thread: Thread,
    pub name: String,
    pub access: Access,
    pub size: u64,
    pub stack: Vec<(Arc<Entry>, FileAddr)>,
    pub role: Role,
    pub validation: Validation,
}

pub struct Reread {
    key: Key,
    pid: Pid,
    bytes: Bytes,
    left: u32,
}

impl Session {
    pub(super) fn collided(&mut self, [held, other]: [Arrival; 2]) {
        // The kernel compared addresses alone, and could not tell what a data trap's instruction does.
        let Some(bytes) = held.bytes.overlap(&other.bytes).filter(|_| held.access.writes() || other.access.writes())
        else {
            return;
        };
        let (Some(first), Some(second)) = (self.catch(&held), self.catch(&other)) else { return };
        let (pid, mut sides) = (held.hit.thread.pid, [first, second]);
        let mut key = sides.each_ref().map(|side| {
            let (entry, address) = &side.stack[side.role.program_frame];
            (side.access.id(), Site { module: entry.module.id, address: *address })
        });
        key.sort_unstable();

        let accesses = [held.access.id(), other.access.id()];
        for id in accesses.into_iter().filter(|&id| self.search.is_update(id)) {
            self.ledger.note(id, |conduct| conduct.updates = true);
        }
        let is_first = self.ledger.count(key, bytes.location, held.hit.overtaken);
        if self.search.is_locked_word(bytes.location) {
            self.ledger.synchronises(bytes.location);
        }
        if is_first {
            self.one_off(|session| {
                sides[0].validation = session.validation(&held, &other);
                sides[1].validation = session.validation(&other, &held);
            });
        }
        self.observe(Observation::Collided { watch: held.hit.watch, pid, accesses, bytes });
        // A copy that is known only by its first byte goes on beyond it.
        let is_copy = sides.iter().any(|side| side.role.code != Code::Program);
        let size =
            if is_copy { REREAD_BYTES } else { bytes.size.max(sides[0].size.min(sides[1].size)).min(REREAD_BYTES) };
        self.rereads.push(Reread { key, pid, bytes: Bytes { size, ..bytes }, left: REREADS });

        if let (true, Some(target)) = (is_first, self.targets.get(pid)) {
            let (time, storage) = (held.hit.time.saturating_sub(self.origin), target.space.storage(bytes.address));
            let owner = target.space.module_at(bytes.address);
            let global =
                owner.map(|loaded| (self.catalogue.get(loaded.module.id).clone(), loaded.site(bytes.address).address));
            self.explainer.explain(Collision { key, time, sides, storage, size: bytes.size, global });
        }
    }

    fn catch(&self, arrival: &Arrival) -> Option<Caught> {
        let Arrival { hit, access, .. } = arrival;
        let (snapshot, target) = (hit.snapshot.as_ref()?, self.targets.get(hit.thread.pid)?);
        let callers = stack::callers(target.view(), snapshot).into_iter().map(|(loaded, at)| loaded.site(at));
        let frames = [access.site].into_iter().chain(callers);
        let stack: Vec<_> = frames.map(|site| (self.catalogue.get(site.module).clone(), site.address)).collect();
        let modules: Vec<_> = stack.iter().map(|(entry, at)| (&*entry.module, *at)).collect();
        Some(Caught {
            thread: hit.thread,
            name: snapshot.name.clone(),
            access: *access,
            size: hit.size.max(access.operand.least_size()),
            role: roles::role(access, &modules),
            validation: Validation::None,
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
