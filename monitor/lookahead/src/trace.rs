//! The record of one run: its shared accesses, the locks held at each, and which stores were computed from which loads.

use racewatch_model::{Access, AccessId, Addr, Bytes, Form, Location, Lockset, Sighting, Source};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Load, Poll, Sequel, Store};

/// More executions of one site tell little more.
const MAX_SIGHTINGS_OF_A_SITE: u8 = 3;

pub(crate) type Held = SmallVec<[(Location, bool); 4]>;

pub(crate) struct Step {
    pub sighting: Sighting,
    pub time: u32,
    /// The step whose load this store was computed from, if the thread is sure to get from there to here.
    pub completes: Option<usize>,
    /// How many stores the thread had made before, to any memory.
    stores: u32,
    yields: u32,
    poll: Option<Poll>,
    is_compared: bool,
    feeds_swap: bool,
}

pub(crate) struct Trace {
    pub steps: Vec<Step>,
    pub held: Held,
    pub yields: u32,
    /// When the latest compare-and-swap was, and the first.
    pub last_swap: u32,
    first_swap: Option<u32>,
    /// For each bit of a taint, the load that it stands for.
    loads: [Option<u16>; 64],
    load_count: u32,
    counts: FxHashMap<AccessId, u8>,
    latest: FxHashMap<Addr, usize>,
}

impl Trace {
    pub fn new() -> Self {
        Self {
            steps: Vec::with_capacity(128),
            held: Held::new(),
            yields: 0,
            last_swap: 0,
            first_swap: None,
            loads: [None; 64],
            load_count: 0,
            counts: FxHashMap::default(),
            latest: FxHashMap::default(),
        }
    }

    /// Counts an execution, and tells whether it is worth recording.
    pub fn wants(&mut self, access: AccessId) -> bool {
        let count = self.counts.entry(access).or_default();
        *count = count.saturating_add(1);
        *count <= MAX_SIGHTINGS_OF_A_SITE
    }

    /// Gives the current taint bit to `step`, and returns the next one.
    pub fn loaded(&mut self, step: Option<usize>) -> u64 {
        self.loads[self.load_count as usize % 64] = step.and_then(|step| step.try_into().ok());
        self.load_count += 1;
        1 << (self.load_count % 64)
    }

    fn loads_in(&self, taint: u64) -> impl Iterator<Item = usize> + use<> {
        let (loads, mut rest) = (self.loads, taint);
        let bits = std::iter::from_fn(move || {
            let bit = rest.trailing_zeros();
            rest &= rest.checked_sub(1)?;
            Some(bit as usize)
        });
        bits.filter_map(move |bit| loads[bit].map(usize::from))
    }

    /// The latest load of the bytes of `store` among those that `taint` stands for.
    pub fn source_of(&self, taint: u64, store: &Access, bytes: Option<Bytes>) -> Option<usize> {
        let same_bytes = |&step: &usize| {
            let load = &self.steps[step].sighting;
            load.access.form == Form::Plain
                && match (load.bytes, bytes) {
                    (Some(loaded), Some(stored)) => loaded.overlap(&stored).is_some(),
                    (None, None) => load.access.operand == store.operand,
                    _ => false,
                }
        };
        self.loads_in(taint).filter(same_bytes).max()
    }

    /// Whether `step` is still the thread's latest access to its bytes.
    pub fn is_latest(&self, step: usize) -> bool {
        self.steps[step].sighting.bytes.is_some_and(|bytes| self.latest.get(&bytes.address) == Some(&step))
    }

    pub fn record(
        &mut self,
        access: Access,
        bytes: Option<Bytes>,
        source: Option<Source>,
        time: u32,
        stores: u32,
    ) -> usize {
        let mut locks = Lockset::default();
        self.held.iter().for_each(|&(lock, shared)| locks.insert(lock, shared));
        let index = self.steps.len();
        let mut gap_before = u32::MAX;
        let earlier = bytes.and_then(|bytes| self.latest.insert(bytes.address, index));
        // Each call to yield has stored its return address.
        let stores = stores.wrapping_sub(self.yields);
        let repeated = earlier
            .map(|earlier| &self.steps[earlier])
            .filter(|it| (it.sighting.access, it.stores) == (access, stores));
        let poll = repeated.map(|earlier| Poll { site: access.site, yields: earlier.yields != self.yields });
        if let Some(earlier) = earlier
            && let earlier = &mut self.steps[earlier]
            && earlier.sighting.access.site != access.site
        {
            gap_before = if source.is_some() { 0 } else { time - earlier.time };
            earlier.sighting.gap_after = gap_before;
        }
        let sighting = Sighting { locks, source, gap_before, ..Sighting::bare(access, bytes) };
        self.steps.push(Step {
            sighting,
            time,
            completes: None,
            stores,
            yields: self.yields,
            poll,
            is_compared: false,
            feeds_swap: false,
        });
        index
    }

    pub fn compared(&mut self, taint: u64) {
        let from_opening = taint & 1 == 1 && self.steps.first().is_some_and(|step| step.time <= 1);
        self.loads_in(taint).for_each(|step| self.steps[step].is_compared |= !from_opening);
    }

    pub fn swapped(&mut self, taint: u64, time: u32) {
        self.last_swap = time;
        self.first_swap.get_or_insert(time);
        self.loads_in(taint).for_each(|step| self.steps[step].feeds_swap = true);
    }

    pub fn acquire(&mut self, lock: Location, shared: bool) {
        self.held.push((lock, shared));
    }

    /// False if the lock was not acquired during this run.
    pub fn release(&mut self, lock: Location) -> bool {
        self.held.iter().rposition(|held| held.0 == lock).map(|position| self.held.remove(position)).is_some()
    }

    /// Releasing a lock that the run did not acquire shows that it was held from the start.
    pub fn release_or_backdate(&mut self, lock: Location) {
        if !self.release(lock) {
            self.steps.iter_mut().for_each(|step| step.sighting.locks.insert(lock, false));
        }
    }

    pub fn into_sightings(self) -> Vec<Sighting> {
        self.steps.into_iter().map(|step| step.sighting).collect()
    }

    /// The access at which the run began, if it was to `address`.
    fn opening(&self, address: Addr) -> Option<&Step> {
        self.steps.first().filter(|step| step.time <= 1 && step.address() == Some(address))
    }

    pub fn write_back(&self, address: Addr) -> Option<Access> {
        let opening = Some(self.opening(address)?).filter(|step| step.sighting.access.form == Form::Update);
        opening.or_else(|| self.steps.iter().find(|step| step.completes == Some(0))).map(|step| step.sighting.access)
    }

    pub fn add_to(self, sequel: &mut Sequel, first: Option<Addr>) {
        let opening = first.and_then(|address| self.opening(address));
        sequel.feeds_swap |= opening.is_some_and(|step| step.feeds_swap);
        sequel.swaps_at = sequel.swaps_at.into_iter().chain(self.first_swap).min();
        for step in &self.steps[opening.iter().count()..] {
            let (Some(address), Sighting { access, locks, source, .. }) = (step.address(), step.sighting) else {
                continue;
            };
            if access.writes() {
                sequel.stores.push(Store {
                    address,
                    access,
                    is_update: source.is_some() || access.form != Form::Plain,
                });
            } else if !locks.has_exclusive() && access.form == Form::Plain && access.operand.least_size() <= 8 {
                sequel.loads.push(Load { address, time: step.time, is_compared: step.is_compared });
            }
            sequel.polls.extend(step.poll);
        }
    }
}

impl Step {
    fn address(&self) -> Option<Addr> {
        self.sighting.bytes.map(|bytes| bytes.address)
    }
}
