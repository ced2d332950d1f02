//! The orders that might be forced, and how much each promises.

use std::ops::Index;
use std::time::Duration;

use racewatch_lookahead::Space;
use racewatch_model::report::Storage;
use racewatch_model::{Access, Form, Location, Site, Thread};
use rustc_hash::{FxHashMap, FxHashSet};

use super::history::{Opener, Record};
use crate::arrival::{Arrival, Taken};
use crate::code::PointId;
use crate::delay::Delay;

/// A point counts as live for this long after a thread has passed it again.
const LIVE: Duration = Duration::from_secs(3);
const MAX_GOALS: usize = 50_000;
/// Only so many threads of a process, and points, are remembered as places for a pause.
const MAX_NUMBER: u32 = 32;
const MAX_STOPS: usize = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GoalId(pub usize);

/// Where threads are to wait.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Aim {
    /// The first goes first. Accesses under a common lock are ordered where that lock is taken.
    Order([PointId; 2]),
    Cycle(Vec<[PointId; 2]>),
}

/// What it would mean if the two accesses came in this order, from the least promising to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pattern {
    /// Two acquisitions of a lock, or two atomic updates.
    Turns,
    Plain,
    /// Another thread takes a lock between two critical sections.
    SplitSections,
    SignalBeforeWait,
    UseBeforeInitialisation,
    UseAfterTeardown,
    /// The first access falls into a region, and no serial order explains the three.
    BrokenRegion,
    LostUpdate,
}

/// One occurrence of the two accesses that a goal is about, the first and the other.
#[derive(Clone, Debug)]
pub struct Pair {
    pub pattern: Pattern,
    pub points: [PointId; 2],
    pub accesses: [Access; 2],
    pub threads: [Thread; 2],
    /// Where the region begins that the second access ends.
    pub opener: Option<PointId>,
    pub is_locked: bool,
    /// The bytes are no lock's own.
    pub is_of_data: bool,
    pub location: Location,
    pub size: u64,
    pub storage: Storage,
    pub global: Option<Site>,
}

#[derive(Clone, Debug)]
pub struct Goal {
    pub aim: Aim,
    pub pair: Option<Pair>,
    /// How often the accesses came in this order, and whether ever with no news passing between them otherwise.
    pub seen: u32,
    pub is_direct: bool,
    /// The least time that lay between the two.
    pub gap: Duration,
    /// The visit at which the second thread last came before the first.
    pub visit: u32,
    /// The delays of the run that brought it to light, if it needs them to be reached.
    pub way: Vec<Delay<PointId>>,
    /// The runs that were aimed at it, each counting less if it was shared, and its turns in long runs.
    pub tries: f32,
    pub turns: u32,
    pub is_forced: bool,
    /// A report from production has named it.
    pub is_wanted: bool,
}

/// A point that one thread was seen at.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub visits: u32,
    /// Among the stops of all threads, in the order of their discovery.
    pub position: usize,
}

#[derive(Default)]
pub struct Knowledge {
    pub goals: Vec<Goal>,
    ids: FxHashMap<Aim, GoalId>,
    pub nestings: FxHashSet<[PointId; 2]>,
    pub stops: FxHashMap<(u32, PointId), Stop>,
    /// The orders seen in the current run, and when each point was last passed in it and whether ever before.
    pub seen_in_run: FxHashSet<GoalId>,
    pub last_passed: FxHashMap<PointId, (Duration, bool)>,
}

impl Index<GoalId> for Knowledge {
    type Output = Goal;

    fn index(&self, id: GoalId) -> &Goal {
        &self.goals[id.0]
    }
}

impl Goal {
    pub fn points(&self) -> Vec<PointId> {
        match &self.aim {
            Aim::Order(points) => points.to_vec(),
            Aim::Cycle(nestings) => nestings.concat(),
        }
    }

    /// The points of the accesses, which are not those of the aim if a lock is around them.
    pub fn subject(&self) -> Vec<PointId> {
        self.pair.as_ref().map_or_else(|| self.points(), |pair| pair.points.to_vec())
    }

    /// Whether two threads were held at once before accesses that no lock and no atomic instruction covers.
    pub fn is_race(&self) -> bool {
        let is_plain = |pair: &Pair| !pair.is_locked && pair.accesses.iter().all(|it| it.form != Form::Atomic);
        self.is_forced && self.pair.as_ref().is_some_and(is_plain)
    }
}

impl Knowledge {
    pub fn ids(&self) -> impl Iterator<Item = GoalId> + use<> {
        (0..self.goals.len()).map(GoalId)
    }

    pub fn is_live(&self, point: PointId, now: Duration) -> bool {
        self.last_passed.get(&point).is_some_and(|&(time, recurs)| recurs && time + LIVE > now)
    }

    /// The other order of the same two places.
    pub fn reverse(&self, id: GoalId) -> Option<GoalId> {
        let Aim::Order([first, then]) = self[id].aim else { return None };
        self.ids.get(&Aim::Order([then, first])).copied()
    }

    pub(super) fn visit(&mut self, now: Duration, arrival: &Arrival) {
        self.last_passed.entry(arrival.point).and_modify(|last| *last = (now, true)).or_insert((now, false));
        let position = self.stops.len();
        if arrival.number < MAX_NUMBER && position < MAX_STOPS {
            let stop = self.stops.entry((arrival.number, arrival.point)).or_insert(Stop { visits: 0, position });
            stop.visits = stop.visits.max(arrival.visit);
        }
    }

    fn goal(&mut self, aim: Aim, gap: Duration) -> Option<GoalId> {
        if !self.ids.contains_key(&aim) && self.goals.len() < MAX_GOALS {
            self.ids.insert(aim.clone(), GoalId(self.goals.len()));
            self.goals.push(Goal {
                aim: aim.clone(),
                pair: None,
                seen: 0,
                is_direct: false,
                gap,
                visit: 1,
                way: Vec::new(),
                tries: 0.0,
                turns: 0,
                is_forced: false,
                is_wanted: false,
            });
        }
        let id = *self.ids.get(&aim)?;
        self.goals[id.0].gap = self[id].gap.min(gap);
        Some(id)
    }

    pub(super) fn cycle(&mut self, mut nestings: Vec<[PointId; 2]>, gap: Duration) {
        nestings.sort_unstable();
        self.goal(Aim::Cycle(nestings), gap);
    }

    /// `old` and then `new` touched the same bytes, one wrote, and neither the start nor the end of a thread lay between.
    pub(super) fn conflict(&mut self, old: &Record, new: &Record, is_direct: bool, space: &Space) {
        for (first, then, has_happened) in [(old, new, true), (new, old, false)] {
            let gates = gates(first, then);
            let places = gates.map_or([first.point, then.point], |gates| gates.map(|taken| taken.at));
            let Some(id) = self.goal(Aim::Order(places), new.time.saturating_sub(old.time)) else { return };
            let goal = &mut self.goals[id.0];
            goal.is_direct |= is_direct;
            if has_happened {
                goal.seen = goal.seen.saturating_add(1);
                self.seen_in_run.insert(id);
            } else {
                goal.visit = gates.map_or(then.visit, |[_, taken]| taken.visit);
            }
            // Two accesses in one critical section are no region that could be broken.
            let opener = then.opener.filter(|opener| gates.is_none_or(|[_, taken]| opener.step < taken.step));
            let pattern = pattern(first, then, opener, gates.is_some());
            let is_of_data = !first.is_lock && !then.is_lock;
            if goal.pair.as_ref().is_none_or(|known| (known.pattern, known.is_of_data) < (pattern, is_of_data)) {
                let bytes = new.touch.bytes.overlap(&old.touch.bytes).unwrap_or(new.touch.bytes);
                goal.pair = Some(Pair {
                    pattern,
                    points: [first.point, then.point],
                    accesses: [first.touch.access, then.touch.access],
                    threads: [first.thread, then.thread],
                    opener: opener.map(|opener| opener.point),
                    is_locked: gates.is_some(),
                    is_of_data,
                    location: bytes.location,
                    size: bytes.size,
                    storage: space.storage(bytes.address),
                    global: space.module_at(bytes.address).map(|loaded| loaded.site(bytes.address)),
                });
            }
        }
    }
}

/// Where each took the outermost lock that keeps the two apart.
fn gates<'a>(first: &'a Record, then: &'a Record) -> Option<[&'a Taken; 2]> {
    let gate = |ours: &'a Record, theirs: &Record| {
        ours.holds.iter().find(|taken| theirs.holds.iter().any(|other| other.lock.excludes(&taken.lock)))
    };
    Some([gate(first, then)?, gate(then, first)?])
}

fn pattern(first: &Record, then: &Record, opener: Option<Opener>, is_locked: bool) -> Pattern {
    let (remote, own) = (first.touch.access, then.touch.access);
    let opener_writes = opener.map(|opener| opener.writes);
    let is_pointer_sized = then.touch.bytes.size == 8;
    match (opener_writes, remote.writes(), own.writes()) {
        _ if then.is_lock || first.is_lock => {
            if opener.is_some() {
                Pattern::SplitSections
            } else {
                Pattern::Turns
            }
        }
        (_, true, false) if own.form == Form::Atomic => Pattern::SignalBeforeWait,
        (_, true, true) if own.form == Form::Update && !is_locked => Pattern::LostUpdate,
        (Some(false), true, true) => Pattern::LostUpdate,
        (Some(_), true, false) | (Some(true), false, true) => Pattern::BrokenRegion,
        _ if remote.form == Form::Atomic && own.form == Form::Atomic => Pattern::Turns,
        (_, true, _) if first.touch.clears && (!own.writes() || remote.form == Form::Bulk) => Pattern::UseAfterTeardown,
        (None, false, true) if own.form == Form::Plain && is_pointer_sized && then.touch.value == Some(0) => {
            Pattern::UseBeforeInitialisation
        }
        (Some(_), ..) if is_locked => Pattern::SplitSections,
        _ => Pattern::Plain,
    }
}
