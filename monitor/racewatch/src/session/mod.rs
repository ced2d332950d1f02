//! One spell of watching. Data flows one way: the kernel's records become observations, the search answers with
//! commands, and collisions go on through explanation and triage to become findings.

mod breach;
pub mod catalogue;
mod collision;
mod compiler;
mod disorder;
pub mod explain;
mod explainer;
mod explore;
mod focus;
mod globals;
mod lessons;
mod library;
pub mod locks;
mod meter;
mod near_miss;
mod patrol;
mod roles;
mod signals;
pub mod source;
mod summary;
mod tally;
mod targets;
mod traps;
mod validation;
mod wear;

use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail};
use racewatch_engine::{Command, Ledger, Observation, Search, Share};
use racewatch_lookahead::{Lookahead, Place};
use racewatch_model::report::Finding;
use racewatch_model::{Lesson, Pid, WatchId};
use racewatch_probe::{Error, Kernel, Process, Record, descendants, pmu, scheduling};
use racewatch_report::suppressions::Suppressions;
use racewatch_symbols::DebugSearch;

use self::catalogue::Catalogue;
use self::collision::{Key, Reread};
use self::explainer::{Answer, Explainer};
pub use self::focus::Query;
pub use self::library::Library;
use self::locks::Locks;
use self::meter::Meter;
pub use self::signals::Signals;
use self::tally::Tally;
use self::targets::Targets;
use self::traps::Traps;

/// Ticks come this often at first, since a program that has just started changes fast.
const FIRST_TICK: Duration = Duration::from_millis(5);
/// The budget is paid out at each tick, so this also sets the rhythm of the work. After a sleep all caches are cold,
/// and the same work costs far less in a few long bursts than in many short ones.
const USUAL_TICK: Duration = Duration::from_millis(280);
/// Listing threads may take this part of the budget. With thousands of them, most ticks go without.
const POLLING_SHARE: f64 = 0.15;
/// A hang is to be noticed within two seconds, and for that listing may take a larger part.
const HANG_POLL: Duration = Duration::from_millis(1350);
const HANG_POLLING_SHARE: f64 = 0.5;
/// Reading memory maps again may take this part. With many processes, those that have waited longest go first.
const REMAPPING_SHARE: f64 = 0.1;
const RAREST_POLL: Duration = Duration::from_secs(10);

pub struct Settings {
    /// When racewatch started.
    pub began: Duration,
    pub budget: Share,
    pub focus: Vec<Query>,
    pub suppressions: Suppressions,
    pub debug: DebugSearch,
    /// The target has only just been started, so its libraries may not be loaded yet.
    pub is_starting: bool,
    /// Watching goes on when the first process has exited, as others may be adopted.
    pub is_open_ended: bool,
}

pub struct Session {
    settings: Settings,
    signals: Signals,
    kernel: Kernel,
    root: Process,
    targets: Targets,
    catalogue: Catalogue,
    lookahead: Lookahead,
    search: Search,
    traps: Traps,
    explainer: Explainer,
    ledger: Ledger<Key>,
    locks: Locks,
    rereads: Vec<Reread>,
    findings: Vec<Finding>,
    meter: Meter,
    tally: Tally,
    rng: fastrand::Rng,
    /// When watching began. All other times count from it.
    origin: Duration,
    next_tick: Duration,
    polls: u64,
    next_poll: Duration,
    first_watch: Option<Duration>,
    unmatched_focus: Vec<String>,
    /// Lessons about builds that no process has mapped yet.
    unapplied: Vec<Lesson>,
    /// Whether the PMU is sampling, if there is one.
    pmu_running: Option<bool>,
}

impl Session {
    pub fn start(mut kernel: Kernel, root: Process, settings: Settings, signals: Signals) -> Result<Self> {
        // Only now, so that a command that racewatch has started keeps the limit that the user set.
        scheduling::allow_all_descriptors();
        let mut rng = fastrand::Rng::new();
        let has_pmu = pmu::discover(Path::new(pmu::DEVICES)).is_some_and(|source| kernel.open_pmu(&source));
        let mut targets = Targets::default();
        targets.add(&kernel, root.try_clone()?)?;
        descendants(root.pid).into_iter().for_each(|pid| targets.add_child(&kernel, pid));
        let mut session = Self {
            search: Search::new(settings.budget, kernel.calibration.prices, rng.u64(..)),
            lookahead: Lookahead::new(rng.u64(..)),
            catalogue: Catalogue::new(settings.debug.clone()),
            explainer: Explainer::start(signals.clone())?,
            meter: Meter::start(&kernel),
            origin: scheduling::now(),
            settings,
            signals,
            kernel,
            root,
            targets,
            traps: Traps::default(),
            ledger: Ledger::default(),
            locks: Locks::default(),
            rereads: Vec::new(),
            findings: Vec::new(),
            tally: Tally::default(),
            rng,
            next_tick: Duration::ZERO,
            polls: 0,
            next_poll: Duration::ZERO,
            first_watch: None,
            unmatched_focus: Vec::new(),
            unapplied: Vec::new(),
            pmu_running: has_pmu.then_some(false),
        };
        session.tick();
        session.check()?;
        Ok(session)
    }

    /// Refuses at once what could only end in an empty report.
    fn check(&self) -> Result<()> {
        let states = self.targets.get(self.root.pid).map_or(&[][..], |target| &target.states);
        let mut free = states.iter().map(|state| self.kernel.has_free_slot(state.counters.thread));
        if !states.is_empty() && free.find(|free| !matches!(free, Ok(false))).transpose()?.is_none() {
            bail!(Error::DebugRegistersTaken(self.root.pid));
        }
        if let Some(query) = self.unmatched_focus.first().filter(|_| !self.settings.is_starting) {
            bail!(
                "--focus {query} matches no variable, field, function or line in process {}; \
                 check the spelling, and for a stripped program name its debug files with --debug-dir",
                self.root.pid
            );
        }
        Ok(())
    }

    pub fn now(&self) -> Duration {
        scheduling::now() - self.origin
    }

    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Watches a further process. One that is watched already is left as it is.
    pub fn adopt(&mut self, process: Process) -> Result<()> {
        self.targets.adopt(&self.kernel, process)?;
        // A process that hangs already is to be noticed at once.
        self.next_poll = Duration::ZERO;
        Ok(())
    }

    pub fn processes(&self) -> usize {
        self.targets.iter().count()
    }

    pub fn set_budget(&mut self, share: Share) {
        self.settings.budget = share;
        self.search.set_budget(share);
    }

    fn observe(&mut self, observation: Observation) {
        self.search.observe(self.now(), observation);
    }

    /// Does what is due, sleeps, and takes in what has happened meanwhile. False when it is time to stop.
    pub fn step(&mut self, limit: Option<Duration>) -> Result<bool> {
        if self.now() >= self.next_tick {
            self.tick();
        }
        self.charge();
        for command in self.search.commands(self.now()) {
            self.obey(command)?;
        }
        let now = self.now();
        let wake = [self.search.next_wake(now), limit].into_iter().flatten().fold(self.next_tick, Duration::min);
        let end = if self.settings.is_open_ended { self.signals.as_fd() } else { self.root.as_fd() };
        let [exited, rung] = self.kernel.wait(wake.saturating_sub(now), [end, self.signals.as_fd()]);
        let exited = exited && !self.settings.is_open_ended;
        if rung {
            self.signals.hear();
        }
        self.take_records();
        self.reread();
        self.judge(Duration::ZERO);
        Ok(!exited && !self.signals.ask_to_end() && limit.is_none_or(|limit| self.now() < limit))
    }

    fn tick(&mut self) {
        let now = self.now();
        self.next_tick = now + now.clamp(FIRST_TICK, USUAL_TICK);
        self.earn();
        if self.pmu_running == Some(true) {
            self.run_pmu(false);
        }
        // Rates take two looks at the threads, so both belong to starting up.
        if self.polls < 2 {
            self.one_off(Self::poll);
        } else if now >= self.next_poll {
            self.poll();
        }
    }

    fn poll(&mut self) {
        let (now, began) = (self.now(), scheduling::thread_cpu_time());
        let poll = self.targets.poll(&self.kernel, self.kernel.counters().births, now);
        self.meter_host(poll.switches);
        self.observe(Observation::Threads(&poll.counters));
        let period =
            |share: f64| (scheduling::thread_cpu_time() - began).as_secs_f64() / (share * self.settings.budget.0);
        let affordable = period(POLLING_SHARE).min(HANG_POLL.as_secs_f64()).max(period(HANG_POLLING_SHARE));
        self.next_poll = now + Duration::from_secs_f64(affordable.min(RAREST_POLL.as_secs_f64()));
        self.polls += 1;

        if !poll.ended.is_empty() {
            self.observe(Observation::Ended(&poll.ended));
        }
        for &pid in &poll.ended {
            self.locks.order.forget(pid);
            self.ledger.forget(pid);
        }
        let allowance = (self.next_poll - now).max(USUAL_TICK).mul_f64(REMAPPING_SHARE * self.settings.budget.0);
        let end = scheduling::thread_cpu_time() + allowance;
        for &(_, pid) in &poll.expired {
            self.targets.remap(pid, &mut self.catalogue, now);
            if scheduling::thread_cpu_time() >= end {
                break;
            }
        }
        if !poll.remapped.is_empty() {
            self.one_off(|session| session.load(&poll.remapped));
        }
        if self.settings.budget.0 > 0.0 {
            let processes: Vec<_> = self.targets.iter().map(|target| target.process.pid).collect();
            processes.into_iter().for_each(|pid| _ = self.look_for_hangs(pid));
        }
    }

    fn load(&mut self, remapped: &[Pid]) {
        let now = self.now();
        remapped.iter().for_each(|&pid| self.targets.remap(pid, &mut self.catalogue, now));
        self.apply_lessons();
        if !self.settings.focus.is_empty() {
            let resolved = focus::resolve(&self.settings.focus, &self.targets, &self.catalogue);
            self.search.focus_on(resolved.focus, &resolved.accesses);
            self.unmatched_focus = resolved.unmatched;
        }
    }

    fn run_pmu(&mut self, on: bool) {
        self.kernel.run_pmu(on);
        self.pmu_running = Some(on);
    }

    fn obey(&mut self, command: Command) -> Result<()> {
        match command {
            Command::Arm(watch) => {
                let bias = |pid, module| Some(self.targets.get(pid)?.space.module(module)?.bias);
                let since = self.kernel.arm(&watch, &bias)? - self.origin;
                self.observe(Observation::Armed { watch: watch.id, since });
                self.first_watch.get_or_insert_with(|| scheduling::now() - self.settings.began);
            }
            Command::Disarm(watch) => self.disarm(watch),
            Command::Sample(count) => {
                self.kernel.want_samples(count);
                if self.pmu_running == Some(false) {
                    self.run_pmu(true);
                }
            }
            Command::Explore(thread) => self.exploring(|session| session.look_ahead_of_sleeper(thread)),
            Command::Survey(pid) => self.exploring(|session| session.survey(pid)),
        }
        Ok(())
    }

    fn disarm(&mut self, watch: WatchId) {
        if let Some(usage) = self.kernel.disarm(watch) {
            // Its last traps must reach the search before it hears of the end.
            self.take_records();
            self.traps.forget(watch);
            self.observe(Observation::Disarmed { watch, usage });
        }
    }

    fn take_records(&mut self) {
        let mut spent = Vec::new();
        for record in self.kernel.records() {
            match record {
                Record::Hit(hit) => self.trapped(hit),
                Record::Sample(snapshot) => self.exploring(|session| session.look_ahead(&snapshot, Place::Random)),
                Record::Precise { thread, ip, address } => {
                    self.exploring(|session| session.precise_sample(thread, ip, address))
                }
                Record::Spent(watch) => spent.push(watch),
            }
        }
        spent.into_iter().for_each(|watch| self.disarm(watch));
    }

    /// Takes in explanations, waiting for each as long as `patience`, and rules on all new evidence.
    fn judge(&mut self, patience: Duration) {
        let mut has_news = false;
        while let Some(answer) = self.explainer.answer(patience) {
            has_news = true;
            match answer {
                Answer::Collision(key, witnessed) => self.ledger.explained(key, *witnessed),
                Answer::Lock(told) => self.locks.findings.add(told),
            }
        }
        let judgements = self.ledger.judge();
        for &judgement in &judgements {
            self.observe(Observation::Judged(judgement));
        }
        if has_news || !judgements.is_empty() {
            self.gather_findings();
        }
    }

    /// Returns how many were suppressed.
    fn gather_findings(&mut self) -> usize {
        self.findings = [self.locks.findings.all(), &self.ledger.findings()].concat();
        self.findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
        self.findings.extract_if(.., |finding| self.settings.suppressions.matches(finding)).count()
    }
}
