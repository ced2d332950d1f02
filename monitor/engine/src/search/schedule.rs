//! Spends the budget: starts and ends watches, and asks for samples.

use std::time::Duration;

use racewatch_model::{Aim, SLOTS, Thread, Watch, WatchId};
use rustc_hash::FxHashMap;

use super::focus::IN_FOCUS;
use super::outcome::Running;
use super::{Command, Search};
use crate::aim;
use crate::budget::Cost;
use crate::candidate::{STRONG, Subject};
use crate::crew::{Plan, Recruiter};
use crate::queue::Ticket;

/// The share of the budget that finds candidates, while look-aheads find new sites and once they no longer do.
pub(super) const MOST_EXPLORING: f64 = 0.45;
const LEAST_EXPLORING: f64 = 0.08;
const LEAST_EFFORT: f64 = 0.55;
const LEAD_MEMORY: Duration = Duration::from_secs(1);
const MAX_RUNNING: usize = 8;
/// Watches start this far apart, so that two hot ones do not hold each other's partners.
const STAGGER: Duration = Duration::from_micros(1500);
/// Samples are taken in batches, since the first look-ahead after a sleep runs on cold caches.
const SAMPLES_AT_ONCE: f64 = 6.0;
const SAMPLE_COST: f64 = 0.00015;
const SAMPLE_PERIOD: Duration = Duration::from_millis(15);
/// Waking up is dear too, so a rest that ends later than this lasts until the next observation.
const SHORT_REST: Duration = Duration::from_millis(20);
const SURVEY_PERIOD: Duration = Duration::from_millis(200);
/// It is shorter at first, so that sleeping threads are heard before the advance is spent on what busy ones do.
const SLEEPER_PERIOD: Duration = Duration::from_millis(100);
/// How long a candidate waits that has no thread to arm, one that is out of focus, and a word whose writer is known.
const UNARMABLE: Duration = Duration::from_secs(1);
const OUT_OF_FOCUS: Duration = Duration::from_secs(5);
const WRITER_KNOWN: Duration = Duration::from_secs(60);

impl Search {
    pub(super) fn earn(&mut self, now: Duration, watched: Duration, cpu: Duration) {
        self.price_armed_time();
        // Where only long shots are left, the budget is a limit and no goal.
        let has_leads = now < self.last_lead + LEAD_MEMORY || self.queue.strong_ready() > 0;
        let effort = if has_leads { 1.0 } else { LEAST_EFFORT + (1.0 - LEAST_EFFORT) * (2.0 * self.novelty).min(1.0) };
        let income = self.budget.earn(watched, cpu, effort);
        // More candidates are of little use while good ones still wait for their turn.
        let appetite = (4.0 * self.novelty).min(1.0) / (1.0 + self.queue.strong_ready() as f64 / 8.0);
        let share = LEAST_EXPLORING + (MOST_EXPLORING - LEAST_EXPLORING) * appetite;
        self.exploring.earn(income * share, (self.budget.savings_limit() / 2.0).max(income) * share);
    }

    /// What to do now. A command to arm comes last, and the caller should sleep right after it:
    /// on a small machine the CPU that it frees is the one on which a partner can come by.
    pub fn commands(&mut self, now: Duration) -> Vec<Command> {
        self.pay_for_armed_time(now);
        self.has_more = false;
        let mut commands = Vec::new();
        // Slower string copies are charged as they happen, and can run the account far into debt.
        let is_paused = !self.host.allows_watching(now);
        let is_broke = self.budget.account.balance < -self.budget.savings_limit() / 2.0;
        for running in self.running.iter_mut().filter(|running| !running.ending) {
            running.ending = now >= running.deadline() || is_paused || is_broke && running.watches_data();
            commands.extend(running.ending.then_some(Command::Disarm(running.watch.id)));
        }
        if self.budget.account.balance > 0.0 {
            self.explore(now, &mut commands);
            if commands.iter().all(|command| matches!(command, Command::Sample(_))) {
                commands.extend(self.start(now));
            } else {
                self.has_more = true;
            }
        }
        commands
    }

    /// When `commands` may have something new to say, unless an observation comes first.
    pub fn next_wake(&self, now: Duration) -> Option<Duration> {
        let solvent = self.budget.account.balance > 0.0;
        let starts = [Some(self.next_start), self.queue.next_wake()]
            .into_iter()
            .flatten()
            .filter(|&at| solvent && at > now && at < now + SHORT_REST);
        self.running.iter().map(Running::deadline).chain(starts).chain(self.has_more.then_some(now)).min()
    }

    fn explore(&mut self, now: Duration, commands: &mut Vec<Command>) {
        let is_due = |next: &mut Duration, period| (now >= *next).then(|| *next = now + period).is_some();
        if self.exploring.balance <= 0.0 {
            return;
        }
        if is_due(&mut self.next_sample, SAMPLE_PERIOD) {
            commands.push(Command::Sample((self.exploring.balance / SAMPLE_COST).clamp(2.0, SAMPLES_AT_ONCE) as u32));
        }
        if self.threads.are_measured() && is_due(&mut self.next_sleeper, SLEEPER_PERIOD.min(now / 2)) {
            let thread = self.threads.take_neglected();
            commands.extend(thread.inspect(|&thread| self.threads.explored(thread, now)).map(Command::Explore));
        }
        if self.threads.are_measured() && is_due(&mut self.next_survey, SURVEY_PERIOD) {
            let processes: Vec<_> = self.threads.processes().filter(|&pid| self.threads.is_concurrent(pid)).collect();
            commands.extend(self.rng.choice(processes).map(Command::Survey));
        }
    }

    fn start(&mut self, now: Duration) -> Option<Command> {
        if now < self.next_start || !self.threads.are_measured() || !self.host.allows_watching(now) {
            return None;
        }
        let (ticket, plan) = self.next_plan(now)?;
        let weight = self.queue.get(ticket).weight(&self.sites);
        if !self.has_room_for(&plan.watch) {
            // A long wait for something unlikely makes way.
            let least = self.running.iter_mut().min_by(|a, b| a.weight.total_cmp(&b.weight))?;
            let yields = !least.ending && 8.0 * least.weight < weight;
            least.ending |= yields;
            self.has_more = yields;
            return yields.then_some(Command::Disarm(least.watch.id));
        }
        let Plan { way, watch, price, is_prelude } = plan;
        self.last_lead = if weight >= STRONG { now } else { self.last_lead };
        self.queue.take(ticket);
        self.host.in_use(now);
        self.totals.started += 1;
        self.next_start = now + STAGGER;
        watch.probes.iter().flat_map(|probe| &probe.threads).for_each(|&thread| self.threads.armed(thread));
        let traps = Vec::new();
        self.running.push(Running {
            watch: watch.clone(),
            traps,
            collided: None,
            has_news: false,
            ticket,
            way,
            price,
            is_prelude,
            weight,
            began: now,
            ending: false,
        });
        self.price_armed_time();
        Some(Command::Arm(watch))
    }

    pub(super) fn armed(&mut self, watch: WatchId, since: Duration) {
        self.running.iter_mut().filter(|running| running.watch.id == watch).for_each(|running| running.began = since);
        self.next_start = since + STAGGER;
        if self.running.len() == 1 {
            self.armed_paid_until = since;
        }
    }

    pub(super) fn pay_for_armed_time(&mut self, now: Duration) {
        let since = std::mem::replace(&mut self.armed_paid_until, now);
        self.budget.charge(Cost::Armed, self.armed_price * now.saturating_sub(since).as_secs_f64());
        if !self.running.is_empty() {
            self.host.in_use(now);
        }
    }

    /// Watches that overlap share most of what they add to a thread's context switches.
    pub(super) fn price_armed_time(&mut self) {
        let mut registers: FxHashMap<Thread, (usize, usize)> = FxHashMap::default();
        let probes = self.running.iter().flat_map(|running| &running.watch.probes);
        for probe in probes.filter(|probe| !matches!(probe.aim, Aim::Late { .. })) {
            probe.threads.iter().for_each(|&thread| registers.entry(thread).or_default().0 += 1);
            probe.inherited.iter().for_each(|&thread| registers.entry(thread).or_default().1 += 1);
        }
        let price =
            |(thread, (armed, inherited))| Some(self.threads.get(thread)?.price(&self.prices, armed, inherited));
        self.armed_price = registers.into_iter().filter_map(price).sum();
    }

    fn next_plan(&mut self, now: Duration) -> Option<(Ticket, Plan)> {
        // With every thread asleep no candidate can be armed, and going through them all would be a waste.
        for _ in 0..64 {
            let ticket = self.queue.next(now, &self.sites)?;
            if !self.is_in_focus(self.queue.get(ticket)) {
                self.queue.rest(ticket, now + OUT_OF_FOCUS);
                continue;
            }
            if self.focus.is_some() {
                self.queue.get_mut(ticket).boost = IN_FOCUS;
            }
            let candidate = self.queue.get(ticket);
            if matches!(candidate.subject, Subject::Word(_) if candidate.bytes.is_some_and(|bytes| self.sites.has_live_writer(bytes.location)))
            {
                self.queue.rest(ticket, now + WRITER_KNOWN);
                continue;
            }
            if candidate.weight(&self.sites) < STRONG && self.budget.account.balance < self.reserve() {
                return None;
            }
            let mut recruiter = Recruiter {
                threads: &self.threads,
                prices: &self.prices,
                data_price: self.slow_copies.price(),
                rng: &mut self.rng,
            };
            let id = WatchId(self.totals.started + 1);
            match aim::draft(candidate, &self.sites).and_then(|draft| recruiter.plan(candidate, &draft, id)) {
                Some(plan) => return Some((ticket, plan)),
                None => self.queue.rest(ticket, now + UNARMABLE),
            }
        }
        None
    }

    /// What long shots leave in the account: for a good candidate that turns up, and more for one that will be back.
    fn reserve(&self) -> f64 {
        let thirds = match () {
            _ if self.queue.strong_ready() > 0 => 0.0,
            _ if self.running.iter().any(|running| running.weight >= STRONG) => 2.0,
            _ => 1.0,
        };
        self.budget.savings_limit() * thirds / 3.0
    }

    /// Whether every thread has the debug registers free, and no running watch is on the same address.
    fn has_room_for(&self, watch: &Watch) -> bool {
        let running = || self.running.iter().flat_map(|running| &running.watch.probes);
        let uses = |thread| running().chain(&watch.probes).filter(|probe| probe.threads.contains(thread)).count();
        self.running.len() < MAX_RUNNING
            && watch.probes.iter().all(|new| new.threads.iter().all(|thread| uses(thread) <= SLOTS))
            && !watch.probes.iter().any(|new| running().any(|old| old.aim.shares_address_with(&new.aim)))
    }
}
