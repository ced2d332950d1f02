//! The record of one run: its shared accesses, and what became of the values that it loaded.

use racewatch_model::{Access, AccessId, Addr, Bytes, Form, Offspring, Sighting, Source};
use rustc_hash::FxHashMap;

use crate::Poll;
use crate::route::{Point, Route};
use crate::sections::Sections;
use crate::value::Value;

/// More executions of one site tell little more.
const MAX_SIGHTINGS_OF_A_SITE: u8 = 3;

pub(crate) struct Step {
    pub sighting: Sighting,
    pub point: Point,
    /// What the operand's index register held.
    pub index: u64,
    pub stored: Option<Value>,
    /// The taint that its load gives, and that of its address.
    pub taint: u64,
    pub led_by: u64,
    /// What the load found, and how much an update added to it.
    pub loaded: u64,
    pub added: i64,
    /// The thread's previous step on the same address.
    pub previous: Option<usize>,
    /// The step whose load this store was computed from, and whether the thread is sure to get from there to here.
    pub origin: Option<usize>,
    pub completes: bool,
    /// When a branch on the way here was last a guess, and when code that might wait was last skipped.
    pub last_guess: u32,
    pub last_gap: u32,
    /// The frame and time of the first branch on the loaded value itself, and not on what it points to.
    pub tested: Option<(u32, u32)>,
    pub is_followed: bool,
    /// The value is tested for equality with a variable that does not come from the run's first access.
    pub is_compared: bool,
    /// The taint of both sides of such tests.
    pub compared: u64,
    pub feeds_swap: bool,
    /// It is a compare-and-swap.
    pub is_swap: bool,
    /// It is an atomic addition that returns nothing.
    pub is_silent: bool,
    pub poll: Option<Poll>,
    /// How many stores the thread had made before, to any memory.
    stores: u32,
    yields: u32,
}

pub(crate) struct Trace {
    pub steps: Vec<Step>,
    pub route: Route,
    pub sections: Sections,
    pub yields: u32,
    /// When the latest compare-and-swap was, and the first.
    pub last_swap: u32,
    pub first_swap: Option<u32>,
    /// The blocks that the run has freed.
    pub frees: Vec<Addr>,
    pub spawns: Vec<Point>,
    /// Unlocked stores to objects that the run has given away, each with the odds that it runs.
    pub late_stores: Vec<(Access, f32)>,
    pub offspring: Option<Offspring>,
    /// The site that the run looks out for has met a new object whose field the run had set already.
    pub meets_own_value: bool,
    /// For each full fence, how many steps came before it.
    pub fences: Vec<usize>,
    /// It has made a call by which threads can wait for each other.
    pub calls_kernel: bool,
    /// The next run may get further.
    pub has_learned_dead_end: bool,
    /// When values from several loads were compared, stored or made an address, once two critical sections had begun.
    pub combinations: Vec<(u32, u64)>,
    /// For each bit of a taint, the load that it stands for.
    loads: [Option<u16>; 64],
    load_count: u32,
    /// The bits whose values have been neither tested nor followed as pointers, and those that have not been followed.
    unused: u64,
    unfollowed: u64,
    counts: FxHashMap<AccessId, u8>,
    latest: FxHashMap<Addr, usize>,
}

impl Trace {
    pub fn new() -> Self {
        Self {
            steps: Vec::with_capacity(128),
            route: Route::new(),
            sections: Sections::default(),
            yields: 0,
            last_swap: 0,
            first_swap: None,
            frees: Vec::new(),
            spawns: Vec::new(),
            late_stores: Vec::new(),
            offspring: None,
            meets_own_value: false,
            fences: Vec::new(),
            calls_kernel: false,
            has_learned_dead_end: false,
            combinations: Vec::new(),
            loads: [None; 64],
            load_count: 0,
            unused: 0,
            unfollowed: 0,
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

    /// The taint of the next load that is recorded.
    pub fn next_taint(&self) -> u64 {
        1 << (self.load_count % 64)
    }

    pub fn loaded(&mut self, step: Option<usize>) {
        self.unused |= self.next_taint();
        self.unfollowed |= self.next_taint();
        self.loads[self.load_count as usize % 64] = step.and_then(|step| step.try_into().ok());
        self.load_count += 1;
    }

    fn loads_in(loads: &[Option<u16>; 64], taint: u64) -> impl Iterator<Item = usize> {
        let mut rest = taint;
        let bits = std::iter::from_fn(move || {
            let bit = rest.trailing_zeros();
            rest &= rest.checked_sub(1)?;
            Some(bit as usize)
        });
        bits.filter_map(|bit| loads[bit].map(usize::from))
    }

    fn each_load(&mut self, taint: u64, change: impl Fn(&mut Step)) {
        Self::loads_in(&self.loads, taint).for_each(|step| change(&mut self.steps[step]));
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
        Self::loads_in(&self.loads, taint).filter(same_bytes).max()
    }

    /// Whether `step` is still the thread's latest access to its bytes.
    pub fn is_latest(&self, step: usize) -> bool {
        self.steps[step].address().is_some_and(|address| self.latest.get(&address) == Some(&step))
    }

    pub fn record(
        &mut self,
        access: Access,
        bytes: Option<Bytes>,
        source: Option<Source>,
        point: Point,
        stores: u32,
    ) -> &mut Step {
        let mut gap_before = u32::MAX;
        let previous = bytes.and_then(|bytes| self.latest.insert(bytes.address, self.steps.len()));
        // Each call to yield has stored its return address.
        let stores = stores.wrapping_sub(self.yields);
        let repeated = previous
            .map(|earlier| &self.steps[earlier])
            .filter(|it| (it.sighting.access, it.stores) == (access, stores));
        let poll = repeated.map(|earlier| Poll { site: access.site, yields: earlier.yields != self.yields });
        if let Some(earlier) = previous
            && let earlier = &mut self.steps[earlier]
            && earlier.sighting.access.site != access.site
        {
            gap_before = if source.is_some() { 0 } else { point.time - earlier.time() };
            earlier.sighting.gap_after = gap_before;
        }
        self.steps.push(Step {
            sighting: Sighting { source, gap_before, ..Sighting::bare(access, bytes) },
            point,
            index: 0,
            stored: None,
            taint: 0,
            led_by: 0,
            loaded: 0,
            added: 0,
            previous,
            origin: None,
            completes: false,
            last_guess: 0,
            last_gap: 0,
            tested: None,
            is_followed: false,
            is_compared: false,
            compared: 0,
            feeds_swap: false,
            is_swap: false,
            is_silent: false,
            poll,
            stores,
            yields: self.yields,
        });
        self.steps.last_mut().expect("just pushed")
    }

    pub fn compared(&mut self, taint: u64) {
        let from_opening = taint & 1 == 1 && self.steps.first().is_some_and(|step| step.time() <= 1);
        self.each_load(taint, |step| {
            step.is_compared |= !from_opening;
            step.compared |= taint;
        });
    }

    pub fn tested(&mut self, taint: u64, frame: u32, time: u32) {
        self.each_load(taint & self.unused, |step| step.tested = Some((frame, time)));
        self.unused &= !taint;
    }

    /// An address has been computed from these loads.
    pub fn followed(&mut self, taint: u64) {
        self.each_load(taint & self.unfollowed, |step| step.is_followed = true);
        self.unused &= !taint;
        self.unfollowed &= !taint;
    }

    pub fn combined(&mut self, taint: u64, time: u32) {
        if taint.count_ones() > 1 && self.sections.all.len() > 1 {
            self.combinations.push((time, taint));
        }
    }

    pub fn swapped(&mut self, taint: u64, time: u32) {
        self.last_swap = time;
        self.first_swap.get_or_insert(time);
        self.each_load(taint, |step| step.feeds_swap = true);
    }

    /// The steps on one address, the latest first.
    pub fn steps_on(&self, address: Addr) -> impl Iterator<Item = &Step> {
        std::iter::successors(self.latest.get(&address).copied(), |&step| self.steps[step].previous)
            .map(|step| &self.steps[step])
    }

    pub fn is_lock(&self, step: &Step) -> bool {
        self.sections.all.iter().any(|section| Some(section.lock.address) == step.address())
    }

    /// Each step's sighting, with the locks held at it.
    pub fn sightings(&self) -> impl Iterator<Item = Sighting> {
        let locks = |step: &Step| self.sections.throughout(step.time(), step.time());
        self.steps.iter().map(move |step| Sighting { locks: locks(step), ..step.sighting })
    }

    /// The access at which the run began, if it was to `address`.
    pub fn opening(&self, address: Addr) -> Option<&Step> {
        self.steps.first().filter(|step| step.time() <= 1 && step.address() == Some(address))
    }

    pub fn write_back(&self, address: Addr) -> Option<Access> {
        let opening = Some(self.opening(address)?).filter(|step| step.access().form == Form::Update);
        let completion = || self.steps.iter().find(|step| step.origin == Some(0) && step.completes);
        opening.or_else(completion).map(|step| *step.access())
    }
}

impl Step {
    pub fn access(&self) -> &Access {
        &self.sighting.access
    }

    pub fn address(&self) -> Option<Addr> {
        self.sighting.bytes.map(|bytes| bytes.address)
    }

    pub fn covers(&self, address: Addr) -> bool {
        self.sighting.bytes.is_some_and(|bytes| address.0.wrapping_sub(bytes.address.0) < bytes.size)
    }

    pub fn time(&self) -> u32 {
        self.point.time
    }

    pub fn is_update(&self) -> bool {
        self.origin.is_some() || self.access().form == Form::Update
    }
}
