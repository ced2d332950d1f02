//! Spends the budget: starts and ends watches, and asks for samples.

use std::time::Duration;

use racewatch_model::{AccessId, Aim, SLOTS, Thread, Usage, Watch, WatchId};
use rustc_hash::FxHashMap;

use super::focus::IN_FOCUS;
use super::{Command, Search, Trap};
use crate::aim::{Plan, Planner, Way};
use crate::budget::Cost;
use crate::candidate::{STRONG, Subject, Traffic};
use crate::queue::Ticket;

/// The share of the budget that finds candidates, while look-aheads find new sites and once they no longer do.
pub(super) const MOST_EXPLORING: f64 = 0.45;
const LEAST_EXPLORING: f64 = 0.12;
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
const SLEEPER_PERIOD: Duration = Duration::from_millis(100);
/// How long a candidate waits that has no thread to arm, and one that is out of focus.
const UNARMABLE: Duration = Duration::from_secs(1);
const OUT_OF_FOCUS: Duration = Duration::from_secs(5);
/// A watch that has run out of traps this soon was on a hot site.
const HOT: Duration = Duration::from_millis(2);

pub(super) struct Running {
    pub watch: Watch,
    pub traps: Vec<Trap>,
    pub collided: Option<Subject>,
    pub ticket: Ticket,
    way: Way,
    price: f64,
    weight: f32,
    began: Duration,
    ending: bool,
}

impl Running {
    fn deadline(&self) -> Duration {
        self.began + self.watch.window
    }

    fn watches_data(&self) -> bool {
        self.watch.probes.iter().any(|probe| matches!(probe.aim, Aim::Data { .. }))
    }

    /// How many times a thread came to bytes that another had just touched, one of the two writing.
    fn near_misses(&self) -> usize {
        let conflict = |a: &Trap, b: &Trap| {
            let overlap = a.sighting.bytes.zip(b.sighting.bytes).and_then(|(a, b)| a.overlap(&b));
            a.thread != b.thread && overlap.is_some() && (a.sighting.access.writes() || b.sighting.access.writes())
        };
        (1..self.traps.len())
            .filter(|&n| self.traps[..n].iter().any(|earlier| conflict(earlier, &self.traps[n])))
            .count()
    }

    fn hits_of(&self, id: AccessId) -> usize {
        self.traps.iter().filter(|trap| trap.sighting.access.id() == id).count()
    }
}

impl Search {
    pub(super) fn earn(&mut self, watched: Duration, cpu: Duration) {
        self.price_armed_time();
        let income = self.budget.earn(watched, cpu);
        let share = LEAST_EXPLORING + (MOST_EXPLORING - LEAST_EXPLORING) * (4.0 * self.novelty).min(1.0);
        self.exploring.earn(income * share, (self.budget.savings_limit() / 2.0).max(income) * share);
    }

    /// What to do now. A command to arm comes last, and the caller should sleep right after it:
    /// on a small machine the CPU that it frees is the one on which a partner can come by.
    pub fn commands(&mut self, now: Duration) -> Vec<Command> {
        self.pay_for_armed_time(now);
        let mut commands = Vec::new();
        // Slower string copies are charged as they happen, and can run the account far into debt.
        let is_broke = self.budget.account.balance < -self.budget.savings_limit() / 2.0;
        for running in self.running.iter_mut().filter(|running| !running.ending) {
            running.ending = now >= running.deadline() || is_broke && running.watches_data();
            commands.extend(running.ending.then_some(Command::Disarm(running.watch.id)));
        }
        if self.budget.account.balance > 0.0 {
            self.explore(now, &mut commands);
            if commands.iter().all(|command| matches!(command, Command::Sample(_))) {
                commands.extend(self.start(now));
            } else {
                self.next_start = self.next_start.max(now + Duration::from_nanos(1));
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
        self.running.iter().map(Running::deadline).chain(starts).min()
    }

    fn explore(&mut self, now: Duration, commands: &mut Vec<Command>) {
        let is_due = |next: &mut Duration, period| (now >= *next).then(|| *next = now + period).is_some();
        if self.exploring.balance <= 0.0 {
            return;
        }
        if is_due(&mut self.next_sample, SAMPLE_PERIOD) {
            commands.push(Command::Sample((self.exploring.balance / SAMPLE_COST).clamp(2.0, SAMPLES_AT_ONCE) as u32));
        }
        if self.threads.are_measured() && is_due(&mut self.next_sleeper, SLEEPER_PERIOD) {
            let thread = self.threads.most_neglected().map(|activity| activity.thread);
            commands.extend(thread.inspect(|&thread| self.threads.explored(thread, now)).map(Command::Explore));
        }
        if self.threads.are_measured() && is_due(&mut self.next_survey, SURVEY_PERIOD) {
            let processes: Vec<_> = self.threads.processes().filter(|&pid| self.threads.is_concurrent(pid)).collect();
            commands.extend(self.rng.choice(processes).map(Command::Survey));
        }
    }

    fn start(&mut self, now: Duration) -> Option<Command> {
        if now < self.next_start || !self.threads.are_measured() {
            return None;
        }
        let (ticket, plan) = self.next_plan(now)?;
        let candidate = self.queue.get(ticket);
        let weight = candidate.weight(&self.sites);
        // Long shots leave something in the account for a good candidate that turns up.
        let reserve = if self.queue.has_strong_ready() { 0.0 } else { self.budget.savings_limit() / 3.0 };
        if weight < STRONG && self.budget.account.balance < reserve {
            return None;
        }
        if !self.has_room_for(&plan.watch) {
            // A long wait for something unlikely makes way.
            let least = self.running.iter_mut().min_by(|a, b| a.weight.total_cmp(&b.weight))?;
            let yields = !least.ending && 8.0 * least.weight < weight;
            least.ending |= yields;
            return yields.then_some(Command::Disarm(least.watch.id));
        }
        let Plan { way, watch, price } = plan;
        self.queue.take(ticket);
        self.totals.started += 1;
        self.next_start = now + STAGGER;
        watch.probes.iter().flat_map(|probe| &probe.threads).for_each(|&thread| self.threads.armed(thread));
        let traps = Vec::new();
        self.running.push(Running {
            watch: watch.clone(),
            traps,
            collided: None,
            ticket,
            way,
            price,
            weight,
            began: now,
            ending: false,
        });
        self.price_armed_time();
        Some(Command::Arm(watch))
    }

    fn pay_for_armed_time(&mut self, now: Duration) {
        let (since, price) = self.armed_time;
        self.budget.charge(Cost::Armed, price * now.saturating_sub(since).as_secs_f64());
        self.armed_time.0 = now;
    }

    /// Watches that overlap share most of what they add to a thread's context switches.
    fn price_armed_time(&mut self) {
        let mut registers: FxHashMap<Thread, (usize, usize)> = FxHashMap::default();
        let probes = self.running.iter().flat_map(|running| &running.watch.probes);
        for probe in probes.filter(|probe| !matches!(probe.aim, Aim::Late { .. })) {
            probe.threads.iter().for_each(|&thread| registers.entry(thread).or_default().0 += 1);
            probe.inherited.iter().for_each(|&thread| registers.entry(thread).or_default().1 += 1);
        }
        let price =
            |(thread, (armed, inherited))| Some(self.threads.get(thread)?.price(&self.prices, armed, inherited));
        self.armed_time.1 = registers.into_iter().filter_map(price).sum();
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
            if matches!(candidate.subject, Subject::Word(location) if self.sites.has_writer(location)) {
                self.queue.rest(ticket, now + OUT_OF_FOCUS * 12);
                continue;
            }
            let mut planner = Planner {
                now,
                sites: &self.sites,
                threads: &self.threads,
                prices: &self.prices,
                data_price: self.slow_copies.0 / self.slow_copies.1,
                rng: &mut self.rng,
            };
            match planner.plan(candidate, WatchId(self.totals.started + 1)) {
                Some(plan) => return Some((ticket, plan)),
                None => self.queue.rest(ticket, now + UNARMABLE),
            }
        }
        None
    }

    /// Whether every thread has the debug registers free, and no running watch is on the same address.
    fn has_room_for(&self, watch: &Watch) -> bool {
        let running = || self.running.iter().flat_map(|running| &running.watch.probes);
        let uses = |thread| running().chain(&watch.probes).filter(|probe| probe.threads.contains(thread)).count();
        self.running.len() < MAX_RUNNING
            && watch.probes.iter().all(|new| new.threads.iter().all(|thread| uses(thread) <= SLOTS))
            && !watch.probes.iter().any(|new| running().any(|old| old.aim.shares_address_with(&new.aim)))
    }

    pub(super) fn disarmed(&mut self, now: Duration, watch: WatchId, usage: Usage) {
        let Some(position) = self.running.iter().position(|running| running.watch.id == watch) else { return };
        let running = self.running.swap_remove(position);
        self.pay_for_armed_time(now);
        self.price_armed_time();
        let cost = self.settle(&running, usage);
        self.next_start = now;

        // The watch was over at its last trap if it ran out of something, however late it was taken down.
        let exhausted =
            usage.traps >= running.watch.traps.into() || usage.holds > 0 && usage.holds >= running.watch.holds.into();
        let last_trap = running.traps.last().filter(|_| exhausted || running.collided.is_some());
        let lasted =
            last_trap.map_or(usage.armed_for.min(running.watch.window), |trap| trap.time.saturating_sub(running.began));
        let lasted = lasted.max(usage.held).max(self.prices.trap);

        let near_misses = running.near_misses();
        self.queue.spent(running.weight, cost);
        // With little load a scheduler keeps the threads on one CPU, where a hold stops the partner too.
        let load: f64 =
            self.threads.of(self.queue.get(running.ticket).pid).map(|it| it.load + it.spawn_rate * 1e-5).sum();
        let parallel = (load - 0.8).clamp(0.1, 1.0);
        let candidate = self.queue.get_mut(running.ticket);
        self.totals.tested += u64::from(candidate.tries == 0);
        candidate.tries += 1;
        candidate.spent += cost as f32;
        candidate.hot = usage.traps >= running.watch.traps.into() && lasted < HOT;
        candidate.follow_ups = candidate.follow_ups.saturating_sub(1);
        let was_hit = usage.traps > 0 && (running.way != Way::FromRareSide || usage.holds > 0 || candidate.hot);
        if running.way == Way::Survey && usage.traps > 1 {
            candidate.surveyed = Some(candidate.tries);
        }
        if !was_hit || running.way == Way::Survey && usage.traps == 1 {
            candidate.silences += 1;
        } else if matches!(candidate.traffic, Traffic::Lopsided { .. }) {
            // The window is the rare side's, however fast the other came by.
        } else if exhausted && lasted < running.watch.window / 8 {
            candidate.silences = candidate.silences.saturating_sub(1);
        } else if running.way != Way::Survey && !exhausted {
            candidate.silences = (candidate.silences + 1).min(4);
        }
        let partner_chance =
            (near_misses as f64 * usage.held.div_duration_f64(lasted)).min(usage.holds as f64) as f32 * parallel as f32;
        candidate.futility += match running.way {
            _ if running.collided == Some(candidate.subject) => -candidate.futility,
            _ if running.collided.is_some() => 1.0,
            _ if !was_hit => 0.05,
            Way::Survey if !matches!(candidate.subject, Subject::Pair(..)) => 4.0,
            _ if near_misses > 0 && usage.holds > 0 => partner_chance,
            _ if candidate.bare > 2 * candidate.guarded => 0.01,
            _ => 0.25,
        };
        if let (Way::BySite, Subject::Pair(a, b), true) = (running.way, candidate.subject, was_hit) {
            candidate.traffic = match (running.hits_of(a), running.hits_of(b)) {
                // Its partner writes the same bytes from a site that is not known yet.
                _ if a == b && running.traps.iter().any(|trap| trap.overtaken) && running.collided.is_none() => {
                    Traffic::Lopsided { rare: a }
                }
                (0, 6..) if exhausted => Traffic::Lopsided { rare: a },
                (6.., 0) if exhausted => Traffic::Lopsided { rare: b },
                _ if near_misses > 0 => Traffic::Shared,
                (hits, more) if hits.max(more) >= 4 => Traffic::Scattered,
                _ => candidate.traffic,
            };
            for id in [a, b] {
                self.sites
                    .get_mut(id)
                    .into_iter()
                    .for_each(|site| site.rate = Some(running.hits_of(id) as f64 / lasted.as_secs_f64()));
            }
        }
        let candidate = self.queue.get(running.ticket);
        tracing::debug!(
            "{now:.3?} {:?} {} weight {:.1} window {:.1?} lasted {lasted:.1?} armed {} traps {} holds {} near {near_misses} cost {:.0}µs futility {:.1}{}",
            running.way,
            candidate.subject,
            running.weight,
            running.watch.window,
            usage.armed,
            usage.traps,
            usage.holds,
            cost * 1e6,
            candidate.futility,
            if running.collided.is_some() { " COLLIDED" } else { "" },
        );
        let collided = running.collided == Some(candidate.subject);
        self.queue.rest(running.ticket, now + self.rest_after_watch(running.ticket, collided));
    }

    /// Charges for a watch. Returns its cost to its candidate, in which the debug registers' time counts too.
    fn settle(&mut self, running: &Running, usage: Usage) -> f64 {
        let armed_for = usage.armed_for.as_secs_f64();
        let costs = [
            (Cost::Traps, usage.traps as f64 * self.prices.trap.as_secs_f64()),
            (Cost::Holds, usage.held.as_secs_f64()),
            (Cost::Arming, usage.arming.as_secs_f64()),
        ];
        costs.iter().for_each(|&(cost, seconds)| self.budget.charge(cost, seconds));
        if running.watches_data() {
            let memory = (-armed_for / 2.0).exp();
            self.slow_copies = (self.slow_copies.0 * memory, self.slow_copies.1 * memory + armed_for);
        }
        let probes = running.watch.probes.len();
        self.totals.watches += if usage.armed > 0 { probes as u64 } else { 0 };
        self.totals.traps += usage.traps;
        self.totals.holds += usage.holds;
        self.totals.refused += u64::from(usage.refused);
        let opening = f64::from(usage.armed) * self.prices.inherit.as_secs_f64();
        let registers = armed_for * probes as f64 / SLOTS as f64 * self.budget.rate() / 2.0;
        costs.iter().map(|(_, seconds)| seconds).sum::<f64>() + running.price * armed_for + opening + registers
    }
}
