//! What the scheduler's counters say about the targets' threads: who is worth arming, and what that costs.

use std::collections::BTreeMap;
use std::time::Duration;

use racewatch_model::{Pid, Prices, Thread, ThreadCounters};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Activity {
    pub thread: Thread,
    counters: Option<ThreadCounters>,
    listed: Duration,
    last_ran: Option<Duration>,
    last_explored: Option<Duration>,
    /// The share of a core that it uses, and its context switches and new threads a second.
    pub load: f64,
    switch_rate: f64,
    pub spawn_rate: f64,
    watched: bool,
}

impl Activity {
    fn new(thread: Thread) -> Self {
        let (counters, listed, last_ran, last_explored) = Default::default();
        Self {
            thread,
            counters,
            listed,
            last_ran,
            last_explored,
            load: 0.0,
            switch_rate: 0.0,
            spawn_rate: 0.0,
            watched: false,
        }
    }

    /// What armed registers cost the thread, in seconds a second. `inherited` of them pass to its new threads.
    pub fn price(&self, prices: &Prices, registers: usize, inherited: usize) -> f64 {
        // A new thread inherits the event, is switched in and out with it, and frees it.
        let births = self.spawn_rate * inherited as f64 * (prices.inherit + 2 * prices.switch).as_secs_f64();
        let factor = if registers == 0 { 0.0 } else { 0.8 + 0.2 * registers as f64 };
        self.switch_rate * prices.switch.as_secs_f64() * factor + births
    }

    /// A random rank, lower for busier threads: they are the likelier to be on a CPU during a hold.
    pub fn draw(&self, rng: &mut fastrand::Rng) -> u64 {
        (-(1.0 - rng.f64()).ln() / (self.load + 1e-4)).abs().to_bits()
    }
}

/// Between two polls, threads are chosen from a pool of at most this many for each process.
const POOL: usize = 96;
/// A thread that has not run for this long gets a place in the pool only if there is room.
const FORGOTTEN: Duration = Duration::from_secs(2);
const SLEEPERS: usize = 8;
/// Threads that have not run at all are explored from this time on.
const DORMANT_LATER: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Process {
    pool: Vec<Thread>,
    threads: usize,
    load: f64,
    spawns: bool,
}

#[derive(Default)]
pub(crate) struct Threads {
    all: FxHashMap<Thread, Activity>,
    by_process: BTreeMap<Pid, Process>,
    /// The threads that have waited longest to be explored, the most neglected last.
    neglected: Vec<Thread>,
    polled: Option<Duration>,
    measured: bool,
    pub seen: u64,
    pub watched: u64,
}

impl Threads {
    /// `counters` lists every living thread.
    pub fn update(&mut self, now: Duration, counters: &[ThreadCounters], rng: &mut fastrand::Rng) {
        let span = self.polled.replace(now).map(|polled| now.saturating_sub(polled).as_secs_f64().max(1e-3));
        self.by_process.clear();
        let (mut draws, mut neglected) = (Vec::new(), Vec::new());
        for &new in counters {
            let activity = self.all.entry(new.thread).or_insert_with(|| Activity::new(new.thread));
            activity.listed = now;
            self.seen += u64::from(activity.counters.is_none());
            let born = ThreadCounters { runtime: Duration::ZERO, switches: 0, spawned: 0, ..new };
            let old = activity.counters.replace(new).unwrap_or(born);
            if let Some(span) = span {
                // Rates rise at once and fall slowly, since too low a price would break the budget.
                let blend = |rate: f64, count: f64| (count / span).max(0.7 * rate + 0.3 * count / span);
                activity.load = blend(activity.load, new.runtime.saturating_sub(old.runtime).as_secs_f64());
                activity.switch_rate = blend(activity.switch_rate, new.switches.saturating_sub(old.switches) as f64);
                activity.spawn_rate = blend(activity.spawn_rate, new.spawned.saturating_sub(old.spawned) as f64);
                if new != old {
                    activity.last_ran = Some(now);
                }
            }
            let process = self.by_process.entry(new.thread.pid).or_default();
            process.threads += 1;
            process.load += activity.load;
            process.spawns |= activity.spawn_rate > 0.0;
            draws.extend(
                activity.last_ran.map(|ran| (new.thread.pid, ran + FORGOTTEN < now, activity.draw(rng), new.thread)),
            );
            let is_overdue = activity.last_explored.is_none() && now >= DORMANT_LATER;
            if is_overdue || activity.last_ran > activity.last_explored {
                neglected.push((activity.last_ran.is_none(), activity.last_explored, new.thread));
            }
        }
        self.all.retain(|_, activity| activity.listed == now);
        self.measured |= !draws.is_empty();
        draws.sort_unstable();
        for (pid, .., thread) in draws {
            self.by_process
                .entry(pid)
                .and_modify(|process| process.pool.extend((process.pool.len() < POOL).then_some(thread)));
        }
        if neglected.len() > SLEEPERS {
            neglected.select_nth_unstable(SLEEPERS);
            neglected.truncate(SLEEPERS);
        }
        neglected.sort_unstable();
        self.neglected = neglected.into_iter().rev().map(|(.., thread)| thread).collect();
    }

    /// Whether rates are known, which takes two looks at the counters.
    pub fn are_measured(&self) -> bool {
        self.measured
    }

    pub fn get(&self, thread: Thread) -> Option<&Activity> {
        self.all.get(&thread)
    }

    /// Whether it has slept ever since watching began.
    pub fn is_dormant(&self, thread: Thread) -> bool {
        self.measured && self.get(thread).is_some_and(|activity| activity.last_ran.is_none())
    }

    pub fn explored(&mut self, thread: Thread, now: Duration) {
        if let Some(activity) = self.all.get_mut(&thread) {
            activity.last_explored = Some(now);
        }
        self.neglected.retain(|&other| other != thread);
    }

    pub fn armed(&mut self, thread: Thread) {
        if let Some(activity) = self.all.get_mut(&thread) {
            self.watched += u64::from(!std::mem::replace(&mut activity.watched, true));
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = Pid> {
        self.by_process.keys().copied()
    }

    /// Those of the pool that ran within `horizon` of the last poll, however long ago that was.
    pub fn awake(&self, pid: Pid, horizon: Duration) -> impl Iterator<Item = &Activity> {
        let pool =
            self.by_process.get(&pid).into_iter().flat_map(|process| &process.pool).map(|thread| &self.all[thread]);
        pool.filter(move |activity| activity.last_ran.is_some_and(|ran| ran + horizon >= activity.listed))
    }

    /// How many cores the process's living threads use.
    pub fn load_of(&self, pid: Pid) -> f64 {
        self.by_process.get(&pid).map_or(0.0, |process| process.load)
    }

    /// Whether the process can race with itself.
    pub fn is_concurrent(&self, pid: Pid) -> bool {
        self.by_process.get(&pid).is_some_and(|process| process.threads > 1 || process.spawns)
    }

    /// The thread that has waited longest to be explored, among those that have run since they last were.
    /// Clock samples seldom find a thread that mostly sleeps.
    pub fn take_neglected(&mut self) -> Option<Thread> {
        self.neglected.pop()
    }
}
