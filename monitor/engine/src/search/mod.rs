//! The search: a funnel from cheap guesses to witnessed collisions, paced by the budget.
//!
//! Looking ahead from samples, and comparing two reads of the globals, names candidates at no cost to the target.
//! Each candidate then gets watches in proportion to its weight. A watch that finds two threads on the same bytes
//! raises that weight; holds during which the partner stays away lower it, as a lock must be ordering the two.

mod evidence;
mod focus;
mod outcome;
mod patrol;
mod progress;
mod schedule;

use std::time::Duration;

use racewatch_model::report::Coverage;
use racewatch_model::{
    AccessId, Aim, Bytes, Hold, Location, NestedLocks, Offspring, Pid, Prices, Sighting, Site, Thread, ThreadCounters,
    Usage, Watch, WatchId,
};

use rustc_hash::{FxHashMap, FxHashSet};

pub use self::focus::Focus;
use self::outcome::Running;
use crate::aim::Way;
use crate::budget::{Account, Budget, Cost, Share};
use crate::host::{Host, Others};
use crate::ledger::Judgement;
use crate::queue::Queue;
use crate::sites::{SiteInfo, Sites};
use crate::threads::Threads;

#[derive(Clone, Debug)]
pub enum Observation<'a> {
    /// The counters of every living thread.
    Threads(&'a [ThreadCounters]),
    /// These processes have exited or executed another program.
    Ended(&'a [Pid]),
    /// Since the last time, `watched` passed and the targets used `cpu`.
    Elapsed {
        watched: Duration,
        cpu: Duration,
    },
    /// What the rest of the host has done in the last `span`.
    Host {
        span: Duration,
        others: Others,
    },
    /// What looking ahead from a thread's state foresaw.
    Foreseen {
        thread: Thread,
        sightings: &'a [Sighting],
    },
    /// Looking ahead saw a thread store to an object after giving it to another, or to one on another's stack.
    ForeignStore {
        thread: Thread,
        store: Sighting,
    },
    /// Looking ahead saw a thread start another.
    Spawning {
        parent: Thread,
        offspring: &'a Offspring,
    },
    /// Looking ahead saw a thread take one lock inside another.
    Nested {
        thread: Thread,
        locks: NestedLocks,
    },
    /// A watch has shown a nesting that was not known.
    NewNesting(WatchId),
    /// A PMU sample.
    Sampled {
        thread: Thread,
        sighting: Sighting,
    },
    /// A global changed between two reads, or a thread-local word is likely to. `in_runtime`: it belongs to the C or Go runtime.
    Changed {
        pid: Pid,
        bytes: Bytes,
        in_runtime: bool,
    },
    /// A function that could race or takes a lock, and has not been seen to run.
    Unvisited {
        pid: Pid,
        entry: Site,
    },
    /// The watch's window has begun, somewhat later than it was asked for.
    Armed {
        watch: WatchId,
        since: Duration,
    },
    Trapped(Trap),
    Collided {
        watch: WatchId,
        pid: Pid,
        accesses: [AccessId; 2],
        bytes: Bytes,
    },
    Judged(Judgement),
    Disarmed {
        watch: WatchId,
        usage: Usage,
    },
    /// Something has cost this long, apart from what `Disarmed` tells.
    Spent(Cost, Duration),
    /// The part of the monitor's cost that went into finding candidates.
    Explored(Duration),
}

#[derive(Clone, Copy, Debug)]
pub struct Trap {
    pub watch: WatchId,
    pub thread: Thread,
    pub time: Duration,
    pub sighting: Sighting,
    /// Another thread changed the bytes while this one was held before its access. The values that this has tested:
    /// none, unless the other thread was caught too.
    pub overtaken: Option<Hold>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Arm(Watch),
    Disarm(WatchId),
    /// Take this many clock samples, and look ahead from each.
    Sample(u32),
    /// Look ahead from where this thread last entered the kernel.
    Explore(Thread),
    /// Read some globals again, and name a function that has not been seen to run.
    Survey(Pid),
}

pub struct Search {
    prices: Prices,
    budget: Budget,
    /// The part of the budget that goes into finding candidates.
    exploring: Account,
    /// The share of recent look-aheads that found a new site.
    novelty: f64,
    slow_copies: SlowCopies,
    /// Up to when armed time is paid for.
    armed_paid_until: Duration,
    /// What it costs at present, in seconds a second.
    armed_price: f64,
    focus: Option<Focus>,
    host: Host,
    threads: Threads,
    sites: Sites,
    /// For each neighbourhood, how many of its changing words turned out to have a writer that was known already.
    explained_words: FxHashMap<Location, u32>,
    /// The locks that have been foreseen as the outer of a nesting, and as the inner.
    nested: [FxHashSet<Location>; 2],
    queue: Queue,
    running: Vec<Running>,
    rng: fastrand::Rng,
    /// When each periodic job is next due.
    next_start: Duration,
    next_sample: Duration,
    next_survey: Duration,
    next_sleeper: Duration,
    /// Starting a watch was put off until the commands before it have been obeyed.
    has_more: bool,
    /// When a strong candidate last got a watch.
    last_lead: Duration,
    totals: Totals,
}

/// What an armed data watchpoint has lately cost in slower string copies, and for how long one was armed, in seconds.
struct SlowCopies {
    cost: f64,
    armed_for: f64,
}

impl SlowCopies {
    /// In seconds a second.
    fn price(&self) -> f64 {
        self.cost / self.armed_for
    }
}

#[derive(Default)]
struct Totals {
    started: u64,
    watches: u64,
    tested: u64,
    traps: u64,
    holds: u64,
    refused: u64,
}

impl Search {
    pub fn new(share: Share, prices: Prices, seed: u64) -> Self {
        let budget = Budget::new(share);
        Self {
            prices,
            exploring: Account { balance: budget.account.balance * schedule::MOST_EXPLORING },
            budget,
            novelty: 1.0,
            slow_copies: SlowCopies { cost: 0.0002, armed_for: 0.05 },
            armed_paid_until: Duration::ZERO,
            armed_price: 0.0,
            focus: None,
            host: Host::new(),
            threads: Threads::default(),
            sites: Sites::default(),
            explained_words: FxHashMap::default(),
            nested: Default::default(),
            queue: Queue::default(),
            running: Vec::new(),
            rng: fastrand::Rng::with_seed(seed),
            next_start: Duration::ZERO,
            next_sample: Duration::ZERO,
            next_survey: Duration::ZERO,
            next_sleeper: Duration::ZERO,
            has_more: false,
            last_lead: Duration::ZERO,
            totals: Totals::default(),
        }
    }

    pub fn observe(&mut self, now: Duration, observation: Observation) {
        match observation {
            Observation::Threads(counters) => self.threads.update(now, counters, &mut self.rng),
            Observation::Ended(processes) => self.ended(processes),
            Observation::Elapsed { watched, cpu } => self.earn(now, watched, cpu),
            Observation::Host { span, others } => self.host.update(now, span, others),
            Observation::Foreseen { thread, sightings } => self.foreseen(now, thread, sightings),
            Observation::ForeignStore { thread, store } => self.foreign_store(thread, &store),
            Observation::Spawning { parent, offspring } => self.spawning(parent, offspring),
            Observation::Nested { thread, locks } => self.nested(thread, locks),
            Observation::NewNesting(watch) => self.new_nesting(watch),
            Observation::Sampled { thread, sighting } => self.sighted(thread, &sighting, false),
            Observation::Changed { pid, bytes, in_runtime } => self.changed(pid, bytes, in_runtime),
            Observation::Unvisited { pid, entry } => self.unvisited(pid, entry),
            Observation::Armed { watch, since } => self.armed(watch, since),
            Observation::Trapped(trap) => self.trapped(trap),
            Observation::Collided { watch, pid, accesses, bytes } => self.collided(now, watch, pid, accesses, bytes),
            Observation::Judged(judgement) => self.judged(now, judgement),
            Observation::Disarmed { watch, usage } => self.disarmed(now, watch, usage),
            Observation::Spent(cost, time) => {
                self.budget.charge(cost, time.as_secs_f64());
                self.slow_copies.cost += if cost == Cost::Armed { time.as_secs_f64() } else { 0.0 };
            }
            Observation::Explored(time) => self.exploring.balance -= time.as_secs_f64(),
        }
    }

    pub fn set_budget(&mut self, share: Share) {
        self.budget.share = share;
        self.budget.account.balance = self.budget.account.balance.min(self.budget.savings_limit());
    }

    /// What a probe of a running watch aims at.
    pub fn aim(&self, watch: WatchId, probe: usize) -> Option<Aim> {
        Some(self.running.iter().find(|running| running.watch.id == watch)?.watch.probes.get(probe)?.aim)
    }

    /// Whether the watch catches threads so that an ordering between them can be looked for.
    pub fn follows(&self, watch: WatchId) -> bool {
        let running = self.running.iter().find(|running| running.watch.id == watch);
        running.is_some_and(|it| it.way == Way::Following)
    }

    /// Whether the access is known to be the store of a load-modify-store.
    pub fn is_update(&self, access: AccessId) -> bool {
        self.sites.get(access).is_some_and(SiteInfo::is_update)
    }

    /// Whether a locked instruction has been seen to change the byte at `location`.
    pub fn is_locked_word(&self, location: Location) -> bool {
        self.sites.has_atomic_writer(location)
    }

    pub fn running(&self) -> Vec<WatchId> {
        self.running.iter().map(|running| running.watch.id).collect()
    }

    /// The search's part of the report.
    pub fn coverage(&self) -> Coverage {
        let notes = [
            (
                self.host.paused.as_secs(),
                "s of pauses spared other processes, which switch so often that any perf event on the host slows them",
            ),
            (
                self.totals.refused,
                "times a thread could not be armed, as a debugger or another monitor held its debug registers",
            ),
            (self.queue.turned_away, "sightings of further candidates were dropped, as the table was full"),
        ];
        Coverage {
            watches: self.totals.watches,
            cost_percent: self.budget.cost_percent(),
            budget_percent: self.budget.share.0 * 100.0,
            cost_ms: self.budget.spent(),
            threads: self.threads.seen,
            threads_watched: self.threads.watched,
            sites: self.sites.len() as u64,
            candidates: self.queue.taken_in,
            candidates_tested: self.totals.tested,
            traps: self.totals.traps,
            holds: self.totals.holds,
            blind: notes
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, note)| format!("{count} {note}."))
                .collect(),
            ..Coverage::default()
        }
    }
}
