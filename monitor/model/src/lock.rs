//! Locks, and the order in which threads take them.

use crate::{Addr, Location, Site, Thread};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lock {
    pub address: Addr,
    pub location: Location,
    /// It is taken for reading.
    pub shared: bool,
}

impl Lock {
    /// Whether two threads cannot hold the two at once.
    pub fn excludes(&self, other: &Self) -> bool {
        self.location == other.location && !(self.shared && other.shared)
    }
}

/// A guess that a thread at `at` goes on to take one lock and then another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NestedLocks {
    pub at: Site,
    pub outer: Location,
    pub inner: Location,
}

/// A real thread that was about to take one lock and then block for another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Nesting {
    pub thread: Thread,
    pub thread_name: String,
    /// The outer first.
    pub locks: [Lock; 2],
    pub stacks: [Vec<Site>; 2],
    /// The other locks that it holds at the inner acquisition.
    pub gates: Vec<Lock>,
}

impl Nesting {
    /// All that the thread holds while it waits for the inner lock.
    pub fn held(&self) -> impl Iterator<Item = &Lock> {
        self.locks[..1].iter().chain(&self.gates)
    }
}
