//! What a thread that was caught at an access goes on to do.

use racewatch_model::{Access, Addr, Form, Site, Snapshot};

use crate::trace::Trace;
use crate::walk::Manner;
use crate::{Known, Lookahead, View};

const STRAYING_RUNS: usize = 16;
/// How many instructions apart the two accesses around a fence may be.
const FENCE_REACH: u32 = 30;

/// What may follow an access, on any of several paths. Times are in instructions from the access.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequel {
    /// The loaded value goes into a compare-and-swap.
    pub feeds_swap: bool,
    /// When it first makes any compare-and-swap.
    pub swaps_at: Option<u32>,
    /// The shared words that it stores to.
    pub stores: Vec<Store>,
    /// The shared words that it loads without a lock, unless merely to make an address.
    pub loads: Vec<Load>,
    pub polls: Vec<Poll>,
    /// The words that it stores to just before a full fence and a load. Only a protocol like Dekker's needs that order.
    pub fenced: Vec<Addr>,
    /// The blocks that it frees.
    pub frees: Vec<Addr>,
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
    /// It lies on the likely path.
    pub is_likely: bool,
}

impl Lookahead {
    pub fn sequel(&mut self, view: View, snapshot: &Snapshot, known: Option<Known>) -> Sequel {
        let mut sequel = Sequel::default();
        for manner in [Manner::Following].into_iter().chain([Manner::Straying; STRAYING_RUNS]) {
            sequel.add(
                &self.follow(view, snapshot, known, manner),
                known.map(|known| known.address),
                manner == Manner::Following,
            );
        }
        sequel
    }
}

impl Sequel {
    fn add(&mut self, trace: &Trace, first: Option<Addr>, is_likely: bool) {
        let opening = first.and_then(|address| trace.opening(address));
        self.feeds_swap |= opening.is_some_and(|step| step.feeds_swap);
        self.swaps_at = self.swaps_at.into_iter().chain(trace.first_swap).min();
        self.frees.extend(&trace.frees);
        self.fenced.extend(trace.fences.iter().filter_map(|&fence| {
            let [store, load] = trace.steps.get(fence.checked_sub(1)?..)?.first_chunk()?;
            let is_ordered = store.access().writes() && !load.access().writes();
            store.address().filter(|_| is_ordered && load.time() - store.time() <= FENCE_REACH)
        }));
        for (step, sighting) in trace.steps.iter().zip(trace.sightings()).skip(opening.iter().count()) {
            let (Some(address), access) = (step.address(), sighting.access) else { continue };
            if access.writes() {
                self.stores.push(Store {
                    address,
                    access,
                    is_likely,
                    is_update: step.is_update() || step.stored.is_none(),
                });
            } else if !sighting.locks.has_exclusive()
                && access.form == Form::Plain
                && access.operand.least_size() <= 8
                && (step.is_compared || step.tested.is_some() || !step.is_followed)
            {
                self.loads.push(Load { address, time: step.time(), is_compared: step.is_compared });
            }
            self.polls.extend(step.poll);
        }
    }
}
