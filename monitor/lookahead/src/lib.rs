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
use crate::trace::Trace;
use crate::walk::{Knowledge, Manner, Walk};

/// How many instructions one exploration runs at most.
const EXPLORED_STEPS: u32 = 2500;
const FOLLOWED_STEPS: u32 = 1200;
const STRAYING_STEPS: u32 = 150;
const STRAYING_RUNS: usize = 16;

/// What a thread that was caught at an access may go on to do, on any of several paths.
/// Times are in instructions from the access.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequel {
    /// The loaded value goes into a compare-and-swap.
    pub feeds_swap: bool,
    /// When it first makes any compare-and-swap.
    pub swaps_at: Option<u32>,
    /// The shared words that it stores to.
    pub stores: Vec<Store>,
    /// The shared words that it loads without a lock.
    pub loads: Vec<Load>,
    pub polls: Vec<Poll>,
}

/// A load that is repeated with no store in between, and no call but to yield the CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Poll {
    pub site: Site,
    pub yields: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Load {
    pub address: Addr,
    pub time: u32,
    /// The value is tested for equality with a variable that does not come from the first access.
    pub is_compared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Store {
    pub address: Addr,
    pub access: Access,
    /// The value is computed from the one that was there.
    pub is_update: bool,
}

/// The bytes that a thread is about to access, and up to eight of them as they were at that moment.
#[derive(Clone, Copy, Debug)]
pub struct Known {
    pub address: Addr,
    pub size: u64,
    pub value: u64,
}

/// How a snapshot came to be where it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Random,
    Chosen,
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

    /// The shared accesses that the thread could make next. Unless the very `place` of the snapshot is of interest,
    /// the run sometimes starts in an outer frame.
    pub fn explore(&mut self, view: View, snapshot: &Snapshot, place: Place) -> Vec<Sighting> {
        let mut walk = Walk::new(view, snapshot, &mut self.knowledge, Manner::Exploring);
        if place == Place::Random {
            walk.maybe_start_further_out();
        }
        walk.run(EXPLORED_STEPS);
        walk.into_trace().into_sightings()
    }

    /// For a thread that stands before a load: the store to the same bytes that is sure to follow,
    /// if its value is computed from the one loaded.
    pub fn write_back(&mut self, view: View, snapshot: &Snapshot, known: Known) -> Option<Access> {
        self.follow(view, snapshot, Some(known), Manner::Following).write_back(known.address)
    }

    pub fn sequel(&mut self, view: View, snapshot: &Snapshot, known: Option<Known>) -> Sequel {
        let mut sequel = Sequel::default();
        for manner in [Manner::Following].into_iter().chain([Manner::Straying; STRAYING_RUNS]) {
            self.follow(view, snapshot, known, manner).add_to(&mut sequel, known.map(|known| known.address));
        }
        sequel
    }

    fn follow(&mut self, view: View, snapshot: &Snapshot, known: Option<Known>, manner: Manner) -> Trace {
        let mut walk = Walk::new(view, snapshot, &mut self.knowledge, manner);
        if let Some(known) = known {
            walk.assume(known);
        }
        walk.run(if manner == Manner::Following { FOLLOWED_STEPS } else { STRAYING_STEPS });
        walk.into_trace()
    }
}
