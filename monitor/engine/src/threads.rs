//! What the scheduler's counters say about the targets' threads: who is worth arming, and what that costs.

use std::time::Duration;

use racewatch_model::{Pid, Prices, Thread, ThreadCounters};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Activity {
    pub thread: Thread,
    counters: Option<ThreadCounters>,
    pub last_ran: Option<Duration>,
    pub last_explored: Option<Duration>,
    /// The share of a core that it uses, and its context switches and new threads a second.
    pub load: f64,
    switch_rate: f64,
    pub spawn_rate: f64,
    pub watched: bool,
}

impl Activity {
    fn new(thread: Thread) -> Self {
        let (counters, last_ran, last_explored) = Default::default();
        Self { thread, counters, last_ran, last_explored, load: 0.0, switch_rate: 0.0, spawn_rate: 0.0, watched: false }
    }

    /// What armed registers cost the thread, in seconds a second. `inherited` of them pass to its new threads.
    pub fn price(&self, prices: &Prices, registers: usize, inherited: usize) -> f64 {
        // A new thread inherits the event, is switched in and out with it, and frees it.
        let births = self.spawn_rate * inherited as f64 * (prices.inherit + 2 * prices.switch).as_secs_f64();
        let factor = if registers == 0 { 0.0 } else { 0.8 + 0.2 * registers as f64 };
        self.switch_rate * prices.switch.as_secs_f64() * factor + births
    }

    pub fn ran_within(&self, span: Duration, now: Duration) -> bool {
        self.last_ran.is_some_and(|ran| ran + span >= now)
    }
}

#[derive(Default)]
pub(crate) struct Threads {
    all: FxHashMap<Thread, Activity>,
    /// Each process's threads, those that ran last first.
    by_process: FxHashMap<Pid, Vec<Thread>>,
    polled: Option<Duration>,
    pub seen: u64,
    pub watched: u64,
}

impl Threads {
    /// `counters` lists every living thread.
    pub fn update(&mut self, now: Duration, counters: &[ThreadCounters]) {
        let span = self.polled.replace(now).map(|polled| now.saturating_sub(polled).as_secs_f64().max(1e-3));
        let mut before = std::mem::take(&mut self.all);
        self.all.reserve(counters.len());
        for &new in counters {
            let mut activity = before.remove(&new.thread).unwrap_or_else(|| Activity::new(new.thread));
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
            self.all.insert(new.thread, activity);
        }
        let mut ranked: Vec<_> = self.all.values().collect();
        ranked.sort_unstable_by_key(|activity| (std::cmp::Reverse(activity.last_ran), activity.thread));
        self.by_process.clear();
        for activity in ranked {
            self.by_process.entry(activity.thread.pid).or_default().push(activity.thread);
        }
    }

    /// Whether rates are known, which takes two looks at the counters.
    pub fn are_measured(&self) -> bool {
        self.all.values().any(|activity| activity.last_ran.is_some())
    }

    pub fn get(&self, thread: Thread) -> Option<&Activity> {
        self.all.get(&thread)
    }

    pub fn explored(&mut self, thread: Thread, now: Duration) {
        if let Some(activity) = self.all.get_mut(&thread) {
            activity.last_explored = Some(now);
        }
    }

    pub fn armed(&mut self, thread: Thread) {
        if let Some(activity) = self.all.get_mut(&thread) {
            self.watched += u64::from(!std::mem::replace(&mut activity.watched, true));
        }
    }

    pub fn processes(&self) -> impl Iterator<Item = Pid> {
        self.by_process.keys().copied()
    }

    pub fn of(&self, pid: Pid) -> impl Iterator<Item = &Activity> {
        self.by_process.get(&pid).into_iter().flatten().map(|thread| &self.all[thread])
    }

    /// Whether the process can race with itself.
    pub fn is_concurrent(&self, pid: Pid) -> bool {
        self.of(pid).nth(1).is_some() || self.of(pid).any(|activity| activity.spawn_rate > 0.0)
    }

    /// The thread that has waited longest to be explored, among those that have run since they last were.
    /// Clock samples seldom find a thread that mostly sleeps.
    pub fn most_neglected(&self) -> Option<&Activity> {
        let has_moved =
            |activity: &&Activity| activity.last_explored.is_none() || activity.last_ran > activity.last_explored;
        self.all.values().filter(has_moved).min_by_key(|it| (it.last_ran.is_none(), it.last_explored, it.thread))
    }
}
