//! Turns a candidate into a watch: which way to aim, where a hold is harmless, whom to arm and for how long.

use std::time::Duration;

use racewatch_model::{Aim, Approach, Bytes, Memory, Prices, Probe, Thread, Watch, WatchId};
use smallvec::{SmallVec, smallvec};

use crate::candidate::{Candidate, Subject, Traffic};
use crate::sites::{SiteInfo, Sites};
use crate::threads::{Activity, Threads};

const MAX_THREADS: usize = 24;
const MAX_LATE_THREADS: usize = 8;
const FIRST_WINDOW: Duration = Duration::from_millis(10);
/// Long enough for something that happens once a second.
const LONGEST_WINDOW: Duration = Duration::from_millis(1200);
const SHORTEST_WINDOW: Duration = Duration::from_micros(500);
/// What slower context switches may cost during one watch, in seconds.
const ARMED_ALLOWANCE: f64 = 0.0003;
/// Hits a second.
const FREQUENT: f64 = 2000.0;
const RAN_LATELY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// Execute breakpoints on both sites, with holds.
    BySite,
    /// A data watchpoint, with holds after the write.
    ByAddress,
    /// One hold after the rarer access, during which the other threads watch its address.
    FromRareSide,
    /// No holds: who touches these bytes, or does this function run?
    Survey,
}

pub(crate) struct Plan {
    pub way: Way,
    pub watch: Watch,
    /// What it costs while armed, in seconds a second.
    pub price: f64,
}

pub(crate) struct Planner<'a> {
    pub now: Duration,
    pub sites: &'a Sites,
    pub threads: &'a Threads,
    pub prices: &'a Prices,
    /// A data watchpoint's slower string copies, in seconds a second.
    pub data_price: f64,
    pub rng: &'a mut fastrand::Rng,
}

/// A watch that still lacks its threads and its window.
struct Draft<'a> {
    way: Way,
    aims: SmallVec<[Aim; 4]>,
    /// Threads that are known to come by.
    executors: SmallVec<[&'a [Thread]; 2]>,
    traps: u32,
    holds: u32,
}

impl<'a> Planner<'a> {
    /// None if there is no thread to arm.
    pub fn plan(&mut self, candidate: &Candidate, id: WatchId) -> Option<Plan> {
        let draft = match candidate.subject {
            Subject::Pair(..) => self.pair(candidate, candidate.sides(self.sites)?)?,
            Subject::Word(_) => survey(candidate.bytes?, true, 2),
            Subject::Scout(site) => Draft {
                way: Way::Survey,
                aims: smallvec![Aim::Scout(site)],
                executors: smallvec![],
                traps: 1,
                holds: 0,
            },
        };
        self.complete(candidate, draft, id)
    }

    fn pair(&mut self, candidate: &Candidate, [a, b]: [&'a SiteInfo; 2]) -> Option<Draft<'a>> {
        let bytes =
            candidate.bytes.or(a.latest.filter(|(thread, _)| thread.pid == candidate.pid).map(|(_, bytes)| bytes));
        let is_alone = a.access.id() == b.access.id();
        let by_address = || bytes.and_then(|bytes| by_address(bytes, a, b).or_else(|| by_address(bytes, b, a)));
        if a.in_runtime || b.in_runtime {
            let from_program = [a, b].into_iter().find_map(from_rare_side).filter(|_| candidate.tries % 2 == 1);
            return from_program.or_else(by_address);
        }
        let other = match (candidate.traffic, candidate.tries % 4) {
            (Traffic::Lopsided { rare }, 0..3) => self.sites.get(rare).and_then(from_rare_side),
            _ if candidate.follow_ups > 0 => None,
            // A site that is alone so far may have readers that nobody has seen.
            (Traffic::Scattered | Traffic::Shared, _)
                if is_alone && candidate.bare == 0 && candidate.needs_survey() =>
            {
                bytes.map(|bytes| survey(bytes, false, 12))
            }
            // Until two threads have been seen on the same bytes, few holds are worth their price.
            (Traffic::Scattered, _) if candidate.bare == 0 && candidate.tries % 8 != 7 => None,
            // Among many objects, only a data watchpoint lets the partners run at full speed during a hold.
            (Traffic::Scattered, 1) => by_address().or_else(|| from_rare_side(a)),
            (Traffic::Scattered, _) if candidate.tries % 8 > 0 => from_rare_side(a).or_else(by_address),
            (Traffic::Shared, 3) if candidate.futility > 1.0 => from_rare_side(if self.rng.bool() { a } else { b }),
            _ => None,
        };
        other.or_else(|| Some(self.by_site(candidate, a, b)))
    }

    fn by_site(&self, candidate: &Candidate, a: &'a SiteInfo, b: &'a SiteInfo) -> Draft<'a> {
        // The best place for a hold is before an update: it is the edge of a region, and proves the most.
        // Next comes the site further from the thread's previous access, and then the rarer one.
        let merit = |site: &SiteInfo, other: &SiteInfo| {
            let (gap, other_gap) = (self.sites.gap_before_approach(site), self.sites.gap_before_approach(other));
            let is_rarer = site.rate.zip(other.rate).is_some_and(|(ours, theirs)| 3.0 * ours < theirs);
            (2 * gap >= other_gap && gap > 0, site.is_update() && other.access.writes(), is_rarer)
        };
        let mut aims: SmallVec<[Aim; 4]> = SmallVec::new();
        let mut add = |approach: Approach, hold| {
            if !aims.iter().any(|aim| matches!(aim, Aim::Site { approach: known, .. } if known.at == approach.at)) {
                aims.push(Aim::Site { approach, hold });
            }
        };
        for (site, other) in [(a, b), (b, a)] {
            // A store that is far from its load is never held: the thread waits before the load instead.
            let distant_load = site.source.filter(|source| !source.straight).map(|source| source.load);
            if let Some(load) = distant_load.filter(|_| other.access.writes()) {
                add(Approach { at: load.site, operand: load.operand, access: load }, true);
            }
            add(site.approach(), distant_load.is_none() && merit(site, other) >= merit(other, site));
        }
        let is_promising = candidate.bare > 2 * candidate.guarded || candidate.follow_ups > 0;
        let (traps, holds) = match candidate.traffic {
            _ if is_promising && candidate.silences > 0 => (48, 8),
            _ if is_promising => (32, 3),
            Traffic::Unknown => (6, 0),
            _ => (12, 1),
        };
        Draft { way: Way::BySite, aims, executors: smallvec![&a.executors[..], &b.executors[..]], traps, holds }
    }

    fn complete(&mut self, candidate: &Candidate, draft: Draft, id: WatchId) -> Option<Plan> {
        let wanted = FIRST_WINDOW * 4u32.pow(candidate.silences.min(4));
        let wanted = if wanted * 4 > LONGEST_WINDOW { LONGEST_WINDOW } else { wanted };
        let is_shared = |bytes: Bytes| matches!(bytes.location.memory, Memory::Shared { .. });
        let latest = candidate.sides(self.sites).and_then(|[a, _]| a.latest).map(|(_, bytes)| bytes);
        // Each process may have shared memory at another address, so only sites reach across.
        let across = draft.way == Way::BySite && candidate.bytes.or(latest).is_some_and(is_shared);
        let crew = self.crew(candidate, &draft, across, wanted);

        // Inherited events have no fuse, so they go only where a fused watch has found the rate to be low.
        let may_inherit = candidate.tries > 0 && !candidate.hot;
        let inherits = |activity: &Activity| may_inherit && activity.spawn_rate >= 1.0;
        let armed_aims = draft.aims.iter().filter(|aim| !matches!(aim, Aim::Late { .. })).count();
        let price = |activity: &Activity| {
            activity.price(self.prices, armed_aims, if inherits(activity) { armed_aims } else { 0 })
        };
        let allowance = ARMED_ALLOWANCE * f64::from(1 << candidate.silences.min(3));

        // Where one thread's coming by is enough, a long wait can leave out the threads that are dear to keep armed.
        let mut armed = crew.clone();
        if matches!(draft.way, Way::FromRareSide | Way::Survey) && candidate.silences > 0 {
            let is_executor =
                |activity: &Activity| draft.executors.iter().any(|known| known.contains(&activity.thread));
            let is_cheap = |activity: &Activity| price(activity) * wanted.as_secs_f64() * 4.0 < allowance;
            if candidate.silences % 4 != 0 && armed.iter().any(|activity| is_cheap(activity)) {
                let cheap_executor = armed.iter().any(|activity| is_cheap(activity) && is_executor(activity));
                armed.retain(|activity| is_cheap(activity) || !cheap_executor && is_executor(activity));
            }
        }
        let rate = |aim: &Aim| if let Aim::Echo(access) = aim { self.sites.get(access.id())?.rate } else { None };
        let is_frequent = draft.aims.iter().filter_map(rate).any(|rate| rate > FREQUENT);
        // One herald is enough where the access is one thread's job, or so frequent that the others' heralds would
        // only use up the traps. Leaving them out also frees their registers.
        let herald = match draft.executors.first().copied().filter(|_| draft.way == Way::FromRareSide) {
            Some([only]) if candidate.tries % 3 > 0 => Some(*only),
            Some(many) if is_frequent => self.rng.choice(many).copied(),
            _ => None,
        };
        if let Some(&executor) = crew.iter().find(|activity| Some(activity.thread) == herald) {
            armed = vec![executor];
        }
        let watches_data = draft.aims.iter().any(|aim| matches!(aim, Aim::Data { .. }));
        let switching: f64 = armed.iter().map(|activity| price(activity)).sum();
        let load: f64 = armed.iter().map(|activity| activity.load).sum();
        let total = switching + if watches_data { self.data_price * load.min(1.0) } else { 0.0 };
        let window =
            Duration::try_from_secs_f64(allowance / total).map_or(wanted, |most| most.clamp(SHORTEST_WINDOW, wanted));

        let threads = |crew: &[&Activity]| crew.iter().map(|activity| activity.thread).collect::<Vec<_>>();
        let probe = |aim: Aim| {
            if matches!(aim, Aim::Late { .. }) {
                let mut busiest = crew.clone();
                busiest.retain(|activity| !matches!(armed[..], [herald] if herald.thread == activity.thread));
                busiest.sort_by(|a, b| b.load.total_cmp(&a.load));
                busiest.truncate(MAX_LATE_THREADS);
                return Probe { aim, threads: threads(&busiest), inherited: Vec::new() };
            }
            let inherited =
                armed.iter().filter(|activity| inherits(activity)).map(|activity| activity.thread).collect();
            Probe { aim, threads: threads(&armed), inherited }
        };
        let probes = draft.aims.iter().copied().map(probe).collect();
        let watch = Watch { id, probes, window, traps: draft.traps, holds: draft.holds };
        (!armed.is_empty()).then_some(Plan { way: draft.way, watch, price: switching })
    }

    /// The threads that are known to come by, then a random choice of those that ran lately.
    fn crew(&mut self, candidate: &Candidate, draft: &Draft, across: bool, window: Duration) -> Vec<&'a Activity> {
        let threads = self.threads;
        let horizon = RAN_LATELY.max(window * 16);
        let is_awake = |activity: &&Activity| activity.ran_within(horizon, self.now);
        let processes = threads.processes().filter(|&pid| across || pid == candidate.pid);
        let mut crew: Vec<_> = processes.flat_map(|pid| threads.of(pid).take_while(is_awake)).collect();
        if crew.len() > MAX_THREADS {
            // Busy threads are the likelier to be on a CPU during a hold.
            let mut draw = |activity: &Activity| (-self.rng.f64().ln() / (activity.load + 1e-4)).to_bits();
            crew.sort_by_cached_key(|activity| draw(activity));
            crew.truncate(MAX_THREADS);
        }
        let executors = draft.executors.iter().copied().flatten().filter_map(|&thread| threads.get(thread));
        for executor in executors.filter(|executor| across || executor.thread.pid == candidate.pid) {
            if !crew.is_empty() && !crew.iter().any(|activity| activity.thread == executor.thread) {
                crew.push(executor);
            }
        }
        crew
    }
}

fn survey<'a>(bytes: Bytes, writes_only: bool, traps: u32) -> Draft<'a> {
    let aims = smallvec![Aim::Data { address: bytes.address, writes_only, hold_after: None }];
    Draft { way: Way::Survey, aims, executors: smallvec![], traps, holds: 0 }
}

/// Reads are left out where they can be, so that no trap falls between an update's load and its store.
fn by_address<'a>(bytes: Bytes, held: &'a SiteInfo, other: &'a SiteInfo) -> Option<Draft<'a>> {
    let aim = Aim::Data { address: bytes.address, writes_only: other.access.writes(), hold_after: Some(held.access) };
    let executors = smallvec![&held.executors[..], &other.executors[..]];
    (held.access.writes() && held.ends_region()).then(|| Draft {
        way: Way::ByAddress,
        aims: smallvec![aim],
        executors,
        traps: 24,
        holds: 3,
    })
}

fn from_rare_side(rare: &SiteInfo) -> Option<Draft<'_>> {
    let aims = smallvec![
        Aim::Herald(rare.approach()),
        Aim::Echo(rare.access),
        Aim::Late { writes_only: !rare.access.writes() }
    ];
    let draft =
        || Draft { way: Way::FromRareSide, aims, executors: smallvec![&rare.executors[..]], traps: 32, holds: 1 };
    (rare.ends_region() && !rare.in_runtime).then(draft)
}
