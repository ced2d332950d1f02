//! Candidates, and how much of the budget each deserves.
//!
//! A candidate's share of the budget is in proportion to its weight, so none is ever dropped. Weights are rough odds
//! that a watch finds a race: they start from what looking ahead saw, and fall as holds keep coming up empty.

use std::time::Duration;

use racewatch_model::report::{Action, Verdict};
use racewatch_model::{AccessId, Bytes, Form, Hold, Link, Location, Pid, Site, Stored, Thread};

use crate::sites::{SiteInfo, Sites};

/// The weight from which a candidate is more than a long shot.
pub(crate) const STRONG: f32 = 25.0;
/// How many more watches a collision gets, to show that an update is lost or what a store writes.
pub(crate) const FOLLOW_UPS: u8 = 8;
/// One near miss could be an object that is handed over once.
const NEAR_MISSES: u64 = 2;
const CENSUSES: u32 = 6;
/// After this many watches every value is tried again, as another write may break a check that one did not.
const TRIES_PER_ROUND: u32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    /// A write and another access, or the entry of a region and an access that would break it. A write paired with itself also stands for partners that are not known yet.
    Pair(AccessId, AccessId),
    /// A global that changes though no known site writes it.
    Word(Location),
    /// A guarded variable, which may have accesses that the guard does not know.
    Guarded(Location),
    /// A function that has not been seen to run.
    Scout(Site),
    /// A place from which a thread may go on to nest two locks.
    Nesting(Site),
}

impl Subject {
    /// An entry comes first, and otherwise a write.
    pub fn pair(a: AccessId, b: AccessId) -> Self {
        let writes_first = |id: AccessId| (std::cmp::Reverse(id.1), id.0);
        if writes_first(a) <= writes_first(b) { Self::Pair(a, b) } else { Self::Pair(b, a) }
    }
}

/// What the latest watch by site showed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Traffic {
    #[default]
    Unknown,
    /// The bytes changed during a hold, from a site that is not known yet.
    Overtaken,
    /// There were hits, but no two threads on the same bytes.
    Scattered,
    /// Two threads came by the same bytes.
    Shared,
}

#[derive(Clone, Debug)]
pub(crate) struct Candidate {
    pub subject: Subject,
    pub pid: Pid,
    /// For a nesting, the thread that was last seen on its way there.
    pub executor: Option<Thread>,
    /// Where two threads were last seen to meet.
    pub bytes: Option<Bytes>,
    /// How often two threads touched the same bytes with no common lock, and with one. For a nesting, `bare` says
    /// that its locks could be part of a cycle.
    pub bare: u64,
    pub guarded: u64,
    /// How often traps, and no guess, have shown two threads on the same bytes.
    pub near_misses: u64,
    /// How soon, as a rule, another thread came to the same bytes after the first site, and after the second.
    pub gaps: [Option<Duration>; 2],
    pub traffic: Traffic,
    /// The hits of the latest watch by site were several, and on different objects.
    pub is_spread: bool,
    pub tries: u32,
    /// A watch with fuses has measured its traffic, so the next may reach threads that have yet to start.
    pub is_measured: bool,
    /// The values at which no held thread has been met and overtaken lately.
    pub untried: Hold,
    /// The number of the latest try at which a survey of its bytes saw any access.
    pub surveyed: Option<u32>,
    /// How many of its watches by address nothing hit.
    pub silences: u32,
    /// The latest watch ran out of traps within moments.
    pub hot: bool,
    /// About how many collisions there would have been by now, were nothing ordering the accesses.
    pub futility: f32,
    /// Seconds of budget, and of debug registers' time at its price.
    pub spent: f32,
    pub collisions: u32,
    /// Threads were seen to take turns on its bytes with nothing to order them.
    pub is_unordered: bool,
    pub verdict: Option<Verdict>,
    pub follow_ups: u8,
    /// Scales the weight: the focus raises it, and a runtime's own globals lower it.
    pub boost: f32,
}

impl Candidate {
    pub fn new(subject: Subject, pid: Pid) -> Self {
        Self {
            subject,
            pid,
            executor: None,
            bytes: None,
            bare: 0,
            guarded: 0,
            near_misses: 0,
            gaps: [None; 2],
            traffic: Traffic::Unknown,
            is_spread: false,
            tries: 0,
            is_measured: false,
            untried: Hold::ALWAYS,
            surveyed: None,
            silences: 0,
            hot: false,
            futility: 0.0,
            spent: 0.0,
            collisions: 0,
            is_unordered: false,
            verdict: None,
            follow_ups: 0,
            boost: 1.0,
        }
    }

    /// All values get their turn again once none of the untried ones turns up, or the round is over.
    pub fn count_try(&mut self, holds: u64) {
        if self.tries.is_multiple_of(if holds == 0 { 3 } else { TRIES_PER_ROUND }) {
            self.untried = Hold::ALWAYS;
        }
        self.tries += 1;
    }

    pub fn sides<'a>(&self, sites: &'a Sites) -> Option<[&'a SiteInfo; 2]> {
        let Subject::Pair(a, b) = self.subject else { return None };
        Some([sites.get(a)?, sites.get(b)?])
    }

    /// Whether two threads seem to meet with no common lock. A run that starts inside a critical section
    /// may not learn of the lock, so a few bare meetings among guarded ones mean little.
    pub fn is_bare(&self) -> bool {
        self.bare > 2 * self.guarded
    }

    /// A survey that nothing hits is repeated for longer, a few times. One that is hit is good for some tries.
    pub fn needs_survey(&self) -> bool {
        self.silences < 4 && self.surveyed.is_none_or(|tries| self.tries >= tries + 4)
    }

    pub fn needs_census(&self) -> bool {
        self.is_spread && self.near_misses < NEAR_MISSES && self.tries <= CENSUSES
    }

    /// Whether the reader is to be held for once, as holds of the writer have come up empty. A store of zero is
    /// likely to be a teardown, after which no reader comes by.
    pub fn awaits_writer(&self, write: &SiteInfo) -> bool {
        let first = if write.access.stored == Some(Stored::Constant(0)) { 2 } else { 4 };
        self.is_bare() && self.collisions == 0 && self.tries >= first && self.tries.is_multiple_of(2)
    }

    /// Whether an ordering between its threads is to be looked for.
    pub fn needs_following(&self) -> bool {
        self.near_misses >= NEAR_MISSES && !self.is_unordered && self.verdict.is_none() && self.tries % 4 == 2
    }

    /// Nothing more is to be learned: it is watched only to keep its count alive.
    pub fn is_settled(&self, sites: &Sites) -> bool {
        self.follow_ups == 0
            && self
                .sides(sites)
                .is_some_and(|[a, b]| a.settled && (b.settled || a.access.entry().is_some() && self.verdict.is_some()))
    }

    pub fn is_region(&self) -> bool {
        matches!(self.subject, Subject::Pair((_, Action::Acquire), _))
    }

    pub fn weight(&self, sites: &Sites) -> f32 {
        let odds = match (self.subject, self.sides(sites)) {
            _ if self.follow_ups > 0 => return 2000.0,
            (_, Some(sides)) => self.odds(sides),
            (Subject::Word(_), _) if self.is_bare() => 150.0,
            (Subject::Word(_), _) => 12.0,
            (Subject::Guarded(_), _) => 2000.0,
            (Subject::Nesting(_), _) if self.is_bare() => 120.0,
            (Subject::Nesting(_), _) => 6.0,
            _ => 1.0,
        };
        let known = match self.verdict {
            _ if self.is_settled(sites) => 0.002,
            Some(Verdict::Suspected) => 0.1,
            Some(_) => 0.01,
            None => 1.0,
        };
        odds * known * self.boost / (1.0 + self.futility).powi(2)
    }

    fn odds(&self, [a, b]: [&SiteInfo; 2]) -> f32 {
        let known = if a.reported && self.verdict.is_none() || a.settled || b.settled { 0.1 } else { 1.0 };
        let is_reuse = b.is_per_task && (a.is_per_task || self.is_region());
        let presence = a.presence().min(b.presence()) * if is_reuse { 0.05 } else { 1.0 };
        if let Some(link) = a.access.entry() {
            // Only a lost update pages, and correct programs are full of the other kinds of region.
            let odds = match link {
                Link::Update => 400.0,
                Link::Reread | Link::Passing | Link::Pairing | Link::Outcome => 40.0,
                _ => 80.0,
            };
            let sharing = if self.bare == 0 { 0.15 } else { 1.0 };
            return odds * sharing * presence * if a.reported || b.breaks_region { 0.1 } else { 1.0 };
        }
        let sharing = match (self.bare, self.guarded) {
            (0, 0) if a.is_foreign && a.access.id() == b.access.id() => 80.0,
            (0, 0) if a.is_mostly_locked() && b.is_mostly_locked() => 0.3,
            (0, 0) if self.needs_census() && a.is_update() => 12.0,
            (0, 0) if a.access.id() != b.access.id() => 3.0,
            (0, 0) if a.latest.is_some_and(|(_, bytes)| bytes.global) && a.returns < 8 => 12.0,
            (0, 0) if a.crossings > 0 => 10.0,
            (0, 0) if a.returns >= 3 => 1.0,
            (0, 0) => 4.0,
            _ if self.is_unordered => 100.0,
            _ if self.is_bare() && self.traffic == Traffic::Scattered => 40.0,
            _ if self.is_bare() && self.traffic == Traffic::Unknown => 100.0,
            _ if self.is_bare() => 200.0,
            _ => 1.0,
        };
        let is_atomic = |site: &SiteInfo| site.access.form == Form::Atomic;
        let is_runtimes_write = |site: &SiteInfo| site.in_runtime && site.access.writes();
        let form = match () {
            _ if a.in_runtime && b.in_runtime => 0.05,
            // Mostly the allocator clearing memory that the program gets later.
            _ if [a, b].into_iter().any(is_runtimes_write) && !self.bytes.is_some_and(|bytes| bytes.global) => 0.2,
            _ if is_atomic(a) && !b.access.writes() => 0.02,
            _ if b.access.writes() && (a.is_update() || b.is_update()) => 4.0,
            _ if is_atomic(a) || is_atomic(b) => 0.05,
            _ => 1.0,
        };
        let locked = if self.is_bare() && a.is_mostly_locked() && b.is_mostly_locked() { 0.15 } else { 1.0 };
        sharing * form * locked * presence * known
    }

    /// Lower goes first.
    pub fn turn(&self, weight: f32) -> f32 {
        const FIRST_TRY: f32 = 0.0005;
        (self.spent + FIRST_TRY) / weight
    }

    /// How long to leave it alone after a watch. A small program is thus not watched at full budget for ever,
    /// and a known bug is hardly held at all.
    pub fn rest(&self, sites: &Sites) -> Duration {
        let doubling =
            |first: f32, times: f32, most: f32| Duration::from_secs_f32((first * times.min(20.0).exp2()).min(most));
        match self.verdict {
            _ if self.follow_ups > 0 => Duration::ZERO,
            _ if self.is_settled(sites) => Duration::from_secs(20),
            Some(_) => doubling(0.5, self.collisions as f32, 60.0),
            None if self.is_bare() && self.futility < 1.0 => Duration::ZERO,
            None if self.is_bare() || self.boost > 1.0 => doubling(0.002, self.futility / 2.0, 2.0),
            None => doubling(0.01, self.futility, 20.0),
        }
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Pair((a, does_a), (b, does_b)) => write!(f, "{does_a:?} {a} x {does_b:?} {b}"),
            Self::Word(location) | Self::Guarded(location) => write!(f, "word {:#x}", location.offset),
            Self::Scout(entry) => write!(f, "function {entry}"),
            Self::Nesting(at) => write!(f, "nesting {at}"),
        }
    }
}
