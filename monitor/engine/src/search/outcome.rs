//! What a finished watch has cost, and what it has shown about its candidate and its sites.

use std::time::Duration;

use racewatch_model::{AccessId, Aim, Location, SLOTS, Usage, Watch, WatchId};
use rustc_hash::FxHashSet;

use super::{Search, Trap};
use crate::aim::Way;
use crate::budget::Cost;
use crate::candidate::{Subject, Traffic};
use crate::queue::Ticket;
use crate::sites::SiteInfo;

/// A watch that has run out of traps at this pace was on a hot site.
const HOT: Duration = Duration::from_micros(50);
/// A number of hits in one watch.
const OFTEN: usize = 16;
/// A verdict takes a moment, and the pair is not held again meanwhile.
pub(super) const AWAITING_VERDICT: Duration = Duration::from_secs(2);

/// Globals this close together are often elements of one array.
pub(super) fn neighbourhood(word: Location) -> Location {
    Location { offset: word.offset & !1023, ..word }
}

pub(super) struct Running {
    pub watch: Watch,
    pub ticket: Ticket,
    pub way: Way,
    pub price: f64,
    pub is_prelude: bool,
    pub weight: f32,
    pub began: Duration,
    pub ending: bool,
    pub traps: Vec<Trap>,
    pub collided: Option<Subject>,
    pub has_news: bool,
}

impl Running {
    pub fn deadline(&self) -> Duration {
        self.began + self.watch.window
    }

    pub fn watches_data(&self) -> bool {
        self.watch.probes.iter().any(|probe| matches!(probe.aim, Aim::Data { .. }))
    }

    /// Each trap on bytes that another thread had just touched, one of the two writing, after the latest such touch.
    fn near_misses(&self) -> impl Iterator<Item = [&Trap; 2]> {
        let conflict = |a: &Trap, b: &Trap| {
            let overlap = a.sighting.bytes.zip(b.sighting.bytes).and_then(|(a, b)| a.overlap(&b));
            a.thread != b.thread && overlap.is_some() && a.sighting.access.conflicts_with(&b.sighting.access)
        };
        self.traps.iter().enumerate().filter_map(move |(n, later)| {
            Some([self.traps[..n].iter().rfind(|earlier| conflict(earlier, later))?, later])
        })
    }

    /// The median time from one access to the other thread's.
    fn gap(&self, order: [AccessId; 2]) -> Option<Duration> {
        let in_order = self.near_misses().filter(|traps| traps.map(|trap| trap.sighting.access.id()) == order);
        let mut gaps: Vec<_> = in_order.map(|[earlier, later]| later.time.saturating_sub(earlier.time)).collect();
        gaps.sort_unstable();
        gaps.get(gaps.len().saturating_sub(1) / 2).copied()
    }

    /// A sweep over one array touches many bytes too, but close together.
    fn objects(&self) -> usize {
        let offsets = self.traps.iter().filter_map(|trap| Some(trap.sighting.bytes?.location.offset >> 7));
        offsets.collect::<FxHashSet<_>>().len()
    }

    fn is_spread(&self) -> bool {
        let objects = self.objects();
        objects >= 5 && 5 * objects > 4 * self.traps.len()
    }

    /// Whether one side of the pair has come by often, and never for a global.
    fn shuns_globals(&self, subject: Subject) -> bool {
        let Subject::Pair(a, b) = subject else { return false };
        let is_on_global =
            |id, trap: &Trap| trap.sighting.access.id() == id && trap.sighting.bytes.is_some_and(|it| it.global);
        [a, b].into_iter().any(|id| self.hits_of(id) >= OFTEN && !self.traps.iter().any(|trap| is_on_global(id, trap)))
    }

    fn hits_of(&self, id: AccessId) -> usize {
        self.traps.iter().filter(|trap| trap.sighting.access.id() == id).count()
    }

    /// A watch that ran out of something was over at its last trap, however late it was taken down.
    fn lasted(&self, usage: &Usage) -> Duration {
        let ran_out = usage.traps >= self.watch.traps.into() || usage.holds >= self.watch.holds.max(1).into();
        let last_trap = self.traps.last().filter(|_| ran_out || self.collided.is_some());
        let lasted =
            last_trap.map_or(usage.armed_for.min(self.watch.window), |trap| trap.time.saturating_sub(self.began));
        lasted.max(usage.held).max(Duration::from_micros(10))
    }

    /// The sites whose rate the watch has measured.
    fn measured(&self, subject: Subject) -> Vec<AccessId> {
        let probed = self.watch.probes.iter().filter_map(|probe| match probe.aim {
            Aim::Site { approach, .. } | Aim::Herald(approach) => Some(approach.access.id()),
            _ => None,
        });
        let found = self.traps.first().filter(|_| matches!(subject, Subject::Word(_)));
        probed.chain(found.map(|trap| trap.sighting.access.id())).collect()
    }
}

impl Search {
    pub(super) fn disarmed(&mut self, now: Duration, watch: WatchId, usage: Usage) {
        let Some(position) = self.running.iter().position(|running| running.watch.id == watch) else { return };
        self.pay_for_armed_time(now);
        let running = self.running.swap_remove(position);
        self.price_armed_time();
        self.next_start = now;
        let cost = self.settle(&running, usage);
        self.queue.spent(running.weight, cost);
        self.queue.get_mut(running.ticket).spent += cost as f32;
        self.learn_from(&running, usage);

        let candidate = self.queue.get(running.ticket);
        let (Running { way, weight, .. }, Usage { armed, traps, holds, .. }) = (&running, usage);
        tracing::debug!(
            "{now:.3?} {way:?} {} weight {weight:.1} window {:.1?} armed {armed} traps {traps} holds {holds} cost {:.0}µs {:?} futility {:.1}{}",
            candidate.subject,
            running.watch.window,
            cost * 1e6,
            candidate.traffic,
            candidate.futility,
            if running.collided.is_some() { " COLLIDED" } else { "" },
        );
        let awaits_verdict = running.collided == Some(candidate.subject) && candidate.verdict.is_none();
        self.queue
            .rest(running.ticket, now + if awaits_verdict { AWAITING_VERDICT } else { candidate.rest(&self.sites) });
    }

    fn learn_from(&mut self, running: &Running, usage: Usage) {
        let (lasted, near_misses) = (running.lasted(&usage), running.near_misses().count());
        let candidate = self.queue.get_mut(running.ticket);
        let measured = running.measured(candidate.subject);
        candidate.is_measured = true;
        candidate.hot =
            usage.traps >= running.watch.traps.into() && lasted < HOT * running.watch.traps.max(OFTEN as u32);
        if running.is_prelude && !candidate.hot && measured.iter().any(|&id| running.hits_of(id) == 0) {
            return;
        }
        for id in measured {
            let hits = running.hits_of(id);
            self.sites.get_mut(id).into_iter().for_each(|site| site.measured(hits, lasted));
        }
        if let Subject::Word(word) = candidate.subject
            && running
                .traps
                .first()
                .and_then(|trap| self.sites.get(trap.sighting.access.id()))
                .is_some_and(SiteInfo::was_seen_elsewhere)
        {
            *self.explained_words.entry(neighbourhood(word)).or_default() += 1;
        }
        self.totals.tested += u64::from(candidate.tries == 0);
        candidate.count_try(usage.holds);
        candidate.follow_ups = candidate.follow_ups.saturating_sub(1);

        let is_pair = matches!(candidate.subject, Subject::Pair(..));
        let was_hit =
            running.traps.len() > usize::from(running.way == Way::Survey && is_pair) || !is_pair && usage.traps > 0;
        if matches!(running.way, Way::Survey | Way::ByAddress) {
            candidate.silences =
                if was_hit { candidate.silences.saturating_sub(candidate.hot.into()) } else { candidate.silences + 1 };
            candidate.surveyed = was_hit.then_some(candidate.tries).or(candidate.surveyed);
        }
        if let (Way::BySite, Subject::Pair(a, b)) = (running.way, candidate.subject) {
            candidate.is_spread = running.is_spread();
            for (gap, order) in candidate.gaps.iter_mut().zip([[a, b], [b, a]]) {
                *gap = running.gap(order).or(*gap);
            }
            candidate.traffic = match () {
                _ if a == b
                    && running.collided.is_none()
                    && running.traps.iter().any(|trap| trap.overtaken.is_some()) =>
                {
                    Traffic::Overtaken
                }
                _ if near_misses > 0 && !candidate.is_spread => Traffic::Shared,
                _ if running.hits_of(a).min(running.hits_of(b)) >= if a == b { 4 } else { 2 } => Traffic::Scattered,
                _ => candidate.traffic,
            };
        }

        // With little load a scheduler keeps the threads on one CPU, where a hold stops the partner too.
        let parallel = (self.threads.load_of(candidate.pid) - 0.8).clamp(0.04, 1.0);
        let held_on_each = usage.held.div_duration_f64(lasted) / running.objects().max(1) as f64;
        let expected = (near_misses as f64 * held_on_each).min(usage.holds as f64) * parallel;
        candidate.futility += match running.way {
            _ if running.collided == Some(candidate.subject) => -candidate.futility,
            _ if running.collided.is_some() => 1.0,
            // Where the locks differ from one time to the next, it takes many looks to see two orders of one pair.
            _ if running.has_news => 0.05,
            _ if matches!(candidate.subject, Subject::Nesting(_)) => {
                if was_hit {
                    3.0
                } else {
                    0.04
                }
            }
            _ if matches!(candidate.subject, Subject::Guarded(_)) => 1.0,
            _ if !is_pair => {
                if was_hit {
                    10.0
                } else {
                    0.2
                }
            }
            _ if !was_hit => 0.0,
            // Looking ahead has put one of the two on the wrong object.
            _ if candidate.bytes.is_some_and(|bytes| bytes.global) && running.shuns_globals(candidate.subject) => 1.0,
            // A check fails only for some values, so a meeting that broke nothing says little.
            _ if candidate.is_region() && running.traps.iter().any(|trap| trap.overtaken.is_some()) => 0.04,
            _ if candidate.is_region() => 0.03 * (1.0 + usage.holds as f32 * parallel as f32),
            Way::FromRareSide if candidate.sides(&self.sites).is_some_and(|[write, _]| write.is_foreign) => 0.08,
            Way::FromRareSide if candidate.bytes.is_some_and(|bytes| bytes.global) => 0.2 * usage.holds as f32,
            // Two threads may happen to share a CPU for a moment, so the first few watches prove little.
            _ if near_misses > 0 && usage.holds > 0 => (expected as f32).min(0.2 * candidate.tries as f32),
            _ if candidate.is_bare() || candidate.needs_census() => 0.003,
            _ => 0.25,
        };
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
        let mut price = running.price;
        if running.watches_data() {
            let memory = (-armed_for / 2.0).exp();
            self.slow_copies.cost *= memory;
            self.slow_copies.armed_for = self.slow_copies.armed_for * memory + armed_for;
            price += self.slow_copies.price();
        }
        let probes = running.watch.probes.len();
        self.totals.watches += if usage.armed > 0 { probes as u64 } else { 0 };
        self.totals.traps += usage.traps;
        self.totals.holds += usage.holds;
        self.totals.refused += u64::from(usage.refused);
        let opening = f64::from(usage.armed + 8) * self.prices.inherit.as_secs_f64();
        let registers = armed_for * probes as f64 / SLOTS as f64 * self.budget.rate() / 4.0;
        costs.iter().map(|(_, seconds)| seconds).sum::<f64>() + price * armed_for + opening + registers
    }
}
