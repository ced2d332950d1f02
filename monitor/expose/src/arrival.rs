//! What a thread at a breakpoint is about to do.

use std::rc::Rc;

use racewatch_model::{Access, Addr, Bytes, Lock, Site, Thread};
use smallvec::SmallVec;

use crate::code::PointId;

/// A thread or a goroutine, numbered within one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Actor(pub u32);

#[derive(Clone, Copy, Debug)]
pub struct Touch {
    pub access: Access,
    pub bytes: Bytes,
    /// What was there on arrival, if it fits.
    pub value: Option<u64>,
    /// It frees the bytes or stores zero.
    pub clears: bool,
    /// The bytes are on the thread's own stack, or thread-local.
    pub is_own: bool,
}

/// A lock that an actor holds, and where it took it.
#[derive(Clone, Debug)]
pub struct Taken {
    pub lock: Lock,
    pub at: PointId,
    pub stack: Rc<[Site]>,
    /// The actor's count of steps at the time.
    pub step: u32,
    pub visit: u32,
    /// It is a mutex of the C library, which records its owner.
    pub has_owner: bool,
}

#[derive(Clone, Debug)]
pub struct Arrival {
    pub thread: Thread,
    pub actor: Actor,
    /// Its place in the order in which its process's actors were started. The main thread is 0.
    pub number: u32,
    pub point: PointId,
    pub stack: Rc<[Site]>,
    /// How often this actor has been at this point, this time included.
    pub visit: u32,
    pub touches: SmallVec<Touch, 2>,
    /// The lock that it is about to take.
    pub wants: Option<Lock>,
    /// The outermost first.
    pub holds: Rc<[Taken]>,
}

impl Arrival {
    /// An instruction whose bytes are unknown may touch any.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let overlaps = |ours: &Touch| other.touches.iter().any(|theirs| ours.bytes.overlap(&theirs.bytes).is_some());
        self.touches.is_empty() || other.touches.is_empty() || self.touches.iter().any(overlaps)
    }

    pub fn is_holding(&self, lock: Addr) -> bool {
        self.holds.iter().any(|taken| taken.lock.address == lock)
    }

    /// Whether this one holds the lock that `other` wants.
    pub fn blocks(&self, other: &Self) -> bool {
        other.wants.is_some_and(|wanted| self.holds.iter().any(|taken| taken.lock.excludes(&wanted)))
    }
}
