//! Chooses whom to arm for a watch and for how long, from what the scheduler's counters say.

use std::time::Duration;

use racewatch_model::{Aim, Memory, Prices, Probe, Thread, Watch, WatchId};

use crate::aim::{Draft, Needs, Way};
use crate::candidate::Candidate;
use crate::threads::{Activity, Threads};

const MAX_THREADS: usize = 24;
const MAX_LATE_THREADS: usize = 8;
const SHORTEST_WINDOW: Duration = Duration::from_micros(500);
/// What slower context switches may cost during a candidate's first watch, in seconds. Later ones may cost more.
const ARMED_ALLOWANCE: f64 = 0.0002;
const RAN_LATELY: Duration = Duration::from_millis(500);

pub(crate) struct Plan {
    pub way: Way,
    pub watch: Watch,
    /// What it costs while armed, in seconds a second.
    pub price: f64,
    /// It leaves out the threads that are yet to start, so a site that it does not see may run all the same.
    pub is_prelude: bool,
}

pub(crate) struct Recruiter<'a> {
    pub threads: &'a Threads,
    pub prices: &'a Prices,
    /// A data watchpoint's slower string copies, in seconds a second.
    pub data_price: f64,
    pub rng: &'a mut fastrand::Rng,
}

fn ids<'a>(crew: impl IntoIterator<Item = &'a &'a Activity>) -> Vec<Thread> {
    crew.into_iter().map(|activity| activity.thread).collect()
}

impl<'a> Recruiter<'a> {
    /// None if there is no thread to arm.
    pub fn plan(&mut self, candidate: &Candidate, draft: &Draft, id: WatchId) -> Option<Plan> {
        let crew = self.awake(candidate, draft);
        // Inherited events have no fuse, so they go only where a fused watch has found the rate to be low.
        let spawns = |activity: &Activity| activity.spawn_rate >= 1.0;
        let inherits = |activity: &Activity| candidate.is_measured && !candidate.hot && spawns(activity);
        let registers = draft.aims.iter().filter(|aim| !matches!(aim, Aim::Late { .. })).count();
        let prices = self.prices;
        let price =
            |activity: &Activity| activity.price(prices, registers, registers * usize::from(inherits(activity)));
        let allowance = ARMED_ALLOWANCE * f64::from(1 << candidate.tries.min(3));
        let is_cheap = |activity: &Activity| price(activity) * draft.window.as_secs_f64() * 2.0 < allowance;
        let armed = self.narrow(&crew, draft, candidate.tries, is_cheap);

        let switching: f64 = armed.iter().map(|activity| price(activity)).sum();
        let load: f64 = armed.iter().map(|activity| activity.load).sum();
        let watches_data = draft.aims.iter().any(|aim| matches!(aim, Aim::Data { .. }));
        let total = switching + if watches_data { self.data_price * load.min(1.0) } else { 0.0 };
        let affordable = Duration::try_from_secs_f64(allowance / total);
        let window = affordable.map_or(draft.window, |most| most.clamp(SHORTEST_WINDOW, draft.window));

        let probe = |&aim: &Aim| {
            if !matches!(aim, Aim::Late { .. }) {
                return Probe { aim, threads: ids(&armed), inherited: ids(armed.iter().filter(|it| inherits(it))) };
            }
            let mut busiest = crew.clone();
            busiest.retain(|activity| !matches!(armed[..], [herald] if herald.thread == activity.thread));
            busiest.sort_by(|a, b| b.load.total_cmp(&a.load));
            Probe { aim, threads: ids(busiest.iter().take(MAX_LATE_THREADS)), inherited: Vec::new() }
        };
        let watch = Watch {
            id,
            probes: draft.aims.iter().map(probe).collect(),
            window,
            traps: draft.traps,
            holds: draft.holds,
            seeds: draft.seeds,
        };
        let is_prelude = !candidate.is_measured && armed.iter().any(|activity| spawns(activity));
        (!armed.is_empty()).then_some(Plan { way: draft.way, watch, price: switching, is_prelude })
    }

    /// A random choice of the threads that ran lately, and those that are known to come by.
    fn awake(&mut self, candidate: &Candidate, draft: &Draft) -> Vec<&'a Activity> {
        // Each process may have shared memory at another address, so only sites reach across.
        let is_shared = candidate.bytes.is_some_and(|bytes| matches!(bytes.location.memory, Memory::Shared { .. }));
        let is_in_reach = |pid| pid == candidate.pid || is_shared && draft.way == Way::BySite;
        let (threads, horizon) = (self.threads, RAN_LATELY.max(draft.window * 16));
        let pools = threads.processes().filter(|&pid| is_in_reach(pid)).flat_map(|pid| threads.awake(pid, horizon));
        let mut crew: Vec<_> = pools.collect();
        if crew.len() > MAX_THREADS {
            crew.sort_by_cached_key(|activity| activity.draw(self.rng));
            crew.truncate(MAX_THREADS);
        }
        for executor in draft.executors.iter().filter(|it| is_in_reach(it.pid)).filter_map(|&it| threads.get(it)) {
            if !crew.is_empty() && !crew.iter().any(|activity| activity.thread == executor.thread) {
                crew.push(executor);
            }
        }
        crew
    }

    /// Where one thread's coming by is enough, a long wait can leave out those that are dear to keep armed.
    /// Every few tries nobody is left out, in case it is another thread's turn to come by.
    fn narrow(
        &mut self,
        crew: &[&'a Activity],
        draft: &Draft,
        tries: u32,
        is_cheap: impl Fn(&Activity) -> bool,
    ) -> Vec<&'a Activity> {
        let select = |test: &dyn Fn(&Activity) -> bool| crew.iter().copied().filter(|it| test(it)).collect::<Vec<_>>();
        let executors = select(&|activity| draft.executors.contains(&activity.thread));
        let chosen = match draft.needs {
            Needs::One => self.rng.choice(executors).into_iter().collect(),
            Needs::Anyone if tries.is_multiple_of(4) => Vec::new(),
            Needs::Anyone if executors.len() == 1 && tries % 4 != 3 => executors,
            Needs::Anyone if executors.is_empty() || executors.iter().any(|it| is_cheap(it)) => select(&is_cheap),
            _ => Vec::new(),
        };
        if chosen.is_empty() { crew.to_vec() } else { chosen }
    }
}
