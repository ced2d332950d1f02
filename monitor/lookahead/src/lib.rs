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
mod homes;
mod locks;
mod memory;
mod ordering;
mod prelude;
mod regions;
mod route;
mod sections;
mod semantics;
mod sequel;
mod space;
pub mod stack;
mod trace;
mod value;
mod vectors;
mod walk;

use racewatch_model::{Access, Addr, NestedLocks, Offspring, Pid, Sighting, Site, Snapshot, Tid};
use rustc_hash::FxHashMap;

pub use crate::homes::{Homes, Visits};
pub use crate::locks::{Holding, Predicate};
pub use crate::prelude::{Neighbour, OBJECT_SIZE, Prelude};
pub use crate::regions::{Breach, Intrusion};
pub use crate::sequel::{Load, Poll, Sequel, Store};
pub use crate::space::{LiveMemory, Loaded, Module, Space, View};
use crate::trace::Trace;
use crate::walk::{Knowledge, Manner, Walk};

/// How many instructions one exploration runs at most.
const EXPLORED_STEPS: u32 = 2500;
const FOLLOWED_STEPS: u32 = 2500;
const STRAYING_STEPS: u32 = 150;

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

/// What a thread could do next.
pub struct Foresight {
    /// Its shared accesses, and its ways into regions.
    pub sightings: Vec<Sighting>,
    pub nestings: Vec<NestedLocks>,
    /// Its unlocked stores to objects that it has just given to another thread.
    pub late_stores: Vec<Sighting>,
    pub offspring: Option<Offspring>,
}

pub struct Lookahead {
    knowledge: Knowledge,
    /// The first thread that was seen to get to a region's end past comparisons with certain words.
    passages: FxHashMap<(Pid, Site, u64), Tid>,
}

impl Lookahead {
    pub fn new(seed: u64) -> Self {
        Self { knowledge: Knowledge::new(seed), passages: FxHashMap::default() }
    }

    /// Whether any run has been at `site`, which starts a function or a block.
    pub fn has_visited(&self, site: Site) -> bool {
        self.knowledge.decoded.contains(site)
    }

    /// Unless the very `place` of the snapshot is of interest,
    /// the run sometimes starts in an outer frame.
    pub fn explore(&mut self, view: View, snapshot: &Snapshot, place: Place) -> Foresight {
        let mut walk = Walk::new(view, snapshot, &mut self.knowledge, Manner::Exploring);
        if place == Place::Random {
            walk.maybe_start_further_out();
        }
        let trace = walk.run(EXPLORED_STEPS);
        let sightings = trace.sightings().chain(regions::entries(&trace)).collect();
        let late_stores =
            trace.late_stores.iter().map(|&(store, odds)| Sighting { odds, ..Sighting::bare(store, None) });
        let nestings = locks::nesting_places(view, &trace);
        Foresight { sightings, nestings, late_stores: late_stores.collect(), offspring: trace.offspring }
    }

    /// For a thread that stands before a load: the store to the same bytes that is sure to follow,
    /// if its value is computed from the one loaded.
    pub fn write_back(&mut self, view: View, snapshot: &Snapshot, known: Known) -> Option<Access> {
        let mut walk = Walk::new(view, snapshot, &mut self.knowledge, Manner::Following);
        walk.assume(known);
        // The thread's next access to the bytes settles it.
        let is_settled = |trace: &Trace| match trace.opening(known.address) {
            Some(load) => load.access().writes() || trace.steps_on(known.address).nth(1).is_some(),
            None => !trace.steps.is_empty(),
        };
        walk.run_until(FOLLOWED_STEPS, is_settled).write_back(known.address)
    }

    fn follow(&mut self, view: View, snapshot: &Snapshot, known: Option<Known>, manner: Manner) -> Trace {
        let mut walk = Walk::new(view, snapshot, &mut self.knowledge, manner);
        if let Some(known) = known {
            walk.assume(known);
        }
        walk.run(if manner == Manner::Following { FOLLOWED_STEPS } else { STRAYING_STEPS })
    }
}
