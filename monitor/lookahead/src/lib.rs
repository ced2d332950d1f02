//! Looks ahead from a snapshot: runs a thread's next few thousand instructions on a copy of its state.
//!
//! One trap costs as much as emulating some hundreds of instructions, and the target pays nothing for the emulation.
//! So this is how racewatch learns which sites are live, which bytes they touch, and under which locks.
//!
//! The run is a guess. Memory is read a little late, the C library is skipped, loops are cut short and doubtful
//! branches sometimes go the other way, which is how cold code gets its turn. A wrong guess wastes a watch and
//! no more: only the debug registers prove anything.

pub mod access;
mod cpu;
mod decoded;
mod memory;
mod semantics;
mod space;
pub mod stack;
mod trace;
mod value;
mod walk;

use racewatch_model::{Access, Addr, Sighting, Site, Snapshot};

pub use crate::space::{LiveMemory, Loaded, Module, Space, View};
use crate::walk::{Knowledge, Manner, Walk};

/// How many instructions one exploration runs at most.
const EXPLORED_STEPS: u32 = 2500;
const FOLLOWED_STEPS: u32 = 1200;

/// What a thread that was caught at an access goes on to do.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequel {
    /// A store to the same bytes that is sure to follow, of a value computed from what the access loads.
    pub writes_back: Option<Access>,
    /// The loaded value goes into a compare-and-swap.
    pub feeds_swap: bool,
    /// In how many instructions it makes any compare-and-swap.
    pub swaps_in: Option<u32>,
    /// The shared words that it stores to without a lock.
    pub stores: Vec<Addr>,
    /// The shared words that it loads without a lock and compares with a value of its own, and in how many instructions.
    pub checks: Vec<(Addr, u32)>,
}

pub struct Lookahead {
    knowledge: Knowledge,
}

impl Lookahead {
    pub fn new(seed: u64) -> Self {
        Self { knowledge: Knowledge::new(seed) }
    }

    /// Whether any run has been at `site`, which starts a function or a block.
    pub fn has_visited(&self, site: Site) -> bool {
        self.knowledge.decoded.contains(site)
    }

    /// The shared accesses that the thread could make next.
    pub fn explore(&mut self, view: View, snapshot: &Snapshot) -> Vec<Sighting> {
        let mut walk = Walk::new(view, snapshot, &mut self.knowledge, Manner::Exploring);
        walk.run(EXPLORED_STEPS);
        walk.into_trace().into_sightings()
    }

    /// Follows the likeliest path only. `known` is the address, size and value of the bytes that the thread is
    /// about to access, as they were when the snapshot was taken.
    pub fn follow(&mut self, view: View, snapshot: &Snapshot, known: Option<(Addr, u64, u64)>) -> Sequel {
        let mut walk = Walk::new(view, snapshot, &mut self.knowledge, Manner::Following);
        if let Some((address, size, value)) = known {
            walk.assume(address, size, value);
        }
        walk.run(FOLLOWED_STEPS);
        walk.into_trace().into_sequel(known.map(|(address, ..)| address))
    }
}
