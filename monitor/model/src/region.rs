//! Regions: two accesses of one thread between which no other thread should come.

use serde::{Deserialize, Serialize};

/// Why two accesses of one thread belong together. The later variants say more about a bug.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Link {
    /// Two stores, of which the first leaves a passing value: write, remote read, write.
    Passing,
    /// Two loads that are taken to agree: read, remote write, read.
    Reread,
    /// Loads of two variables in two critical sections of one lock, whose values are then combined.
    Pairing,
    /// Stores to two variables in two critical sections of one lock.
    Companions,
    /// An update and, apart from it, a load to learn its result: write, remote write, read.
    Outcome,
    /// A store and a load of what was stored: write, remote write, read.
    ReadBack,
    /// A load that is tested, and an access that rests on the test: read, remote write, read or write.
    Check,
    /// A load and a store of a value computed from it: read, remote write, write.
    Update,
}

impl Link {
    /// Whether it is another thread's read, and not its write, that breaks the region.
    pub fn fears_reads(self) -> bool {
        matches!(self, Self::Passing | Self::Companions)
    }
}

/// What a thread's code says about a region that it is about to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub link: Link,
    /// The first access is in a critical section that ends before the last.
    pub is_split: bool,
    /// A lock is held from the first access to the last.
    pub is_locked: bool,
    /// The other thread made the same update, but under another key.
    pub is_elsewhere: bool,
    /// No guess lies on the way from the thread's real state to the last access.
    pub is_sure: bool,
    /// The last access loads a value that is compared for equality with a variable, and one that a branch rests on.
    pub is_compared: bool,
    pub is_tested: bool,
    /// Nothing but arithmetic lies between a load and its store.
    pub is_straight: bool,
    /// The last access loads a pointer and follows it untested, though the other thread has changed or cleared it.
    pub trusts_pointer: bool,
}
