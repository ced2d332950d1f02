//! Watches: what the engine asks of the debug registers.

use std::time::Duration;

use crate::{Access, Addr, Operand, Site, Thread};

/// Each x86 thread has this many debug address registers.
pub const SLOTS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WatchId(pub u64);

/// One experiment. It ends at its first collision, or when its window, traps or holds run out.
#[derive(Clone, Debug, PartialEq)]
pub struct Watch {
    pub id: WatchId,
    /// Each takes one debug register in each of its threads.
    pub probes: Vec<Probe>,
    pub window: Duration,
    pub traps: u32,
    pub holds: u32,
    /// This many of its first traps yield a snapshot to look ahead from.
    pub seeds: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub aim: Aim,
    pub threads: Vec<Thread>,
    /// Those of `threads` whose new threads are armed from birth. Such events can have no fuse.
    pub inherited: Vec<Thread>,
}

/// Where to stop a thread that is about to make an access: at the access or, for a store that ends
/// a straight load-modify-store, at the load, so that the stop does not fall between the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Approach {
    pub at: Site,
    pub operand: Operand,
    pub access: Access,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// By site: traps before the access, whatever its address.
    Site { approach: Approach, hold: Hold },
    /// By address: traps after any access to one byte. Watching a single byte makes any two hits overlap.
    Data { address: Addr, writes_only: bool, hold_after: Option<Access> },
    /// A hold by preemption, first part: traps before the access, and announces its address.
    Herald(Approach),
    /// Second part: traps right after the access. The thread is preempted for up to `patience`, and stays held until
    /// the scheduler runs it again.
    Echo { access: Access, stop: Stop, patience: Duration },
    /// From the rare side: a data watchpoint at that address, armed on the other threads only during the hold.
    Late { writes_only: bool },
    /// Only traps, for the sake of the snapshot.
    Scout(Site),
    /// The same, before a thread takes the outer of two locks.
    Nesting(Site),
}

/// On which side of its access a thread is preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    Before,
    After,
}

impl Aim {
    /// The instruction that gets the breakpoint, if it is one.
    fn instruction(&self) -> Option<Site> {
        match *self {
            Self::Site { approach, .. } | Self::Herald(approach) => Some(approach.at),
            Self::Echo { access, .. } => access.next.map(|address| Site { address, ..access.site }),
            Self::Scout(site) | Self::Nesting(site) => Some(site),
            Self::Data { .. } | Self::Late { .. } => None,
        }
    }

    /// The trap handler tells probes apart by their address, so two such cannot be armed at once.
    pub fn shares_address_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Data { address: ours, .. }, Self::Data { address: theirs, .. }) => ours == theirs,
            _ => self.instruction().is_some() && self.instruction() == other.instruction(),
        }
    }
}

/// What a watch used up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub traps: u64,
    pub holds: u64,
    pub held: Duration,
    /// Time for which running threads were interrupted to be armed and disarmed.
    pub arming: Duration,
    pub armed_for: Duration,
    /// How many (probe, thread) pairs were armed, and how many found all debug registers taken.
    pub armed: u32,
    pub refused: u32,
}

/// A thread's counters, as the scheduler keeps them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ThreadCounters {
    pub thread: Thread,
    pub runtime: Duration,
    pub switches: u64,
    /// How many threads it has started since watching began.
    pub spawned: u64,
}

/// What things cost a target's thread on this host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prices {
    pub trap: Duration,
    /// Added to each context switch of a thread that has one debug register armed. Each further one adds a fifth.
    pub switch: Duration,
    /// Added to the life of each thread that inherits a probe.
    pub inherit: Duration,
}

/// The values at which a thread is held, if it is about to find one at a site. They are a set of 64 classes, of which
/// zero has the first to itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hold(pub u64);

impl Hold {
    pub const NEVER: Self = Self(0);
    pub const ALWAYS: Self = Self(u64::MAX);
    pub const IF_ZERO: Self = Self(1);

    pub fn except(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
