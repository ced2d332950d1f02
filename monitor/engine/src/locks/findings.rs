//! The verdict on each kind of lock bug, and one finding for each bug.

use std::time::Duration;

use racewatch_model::report::{Event, Finding, Kind, Stuck, Verdict};

use crate::findings::id;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Cycle {
        is_sure: bool,
    },
    /// A cycle in which one thread waits on a condition that another would signal.
    ConditionCycle {
        is_sure: bool,
    },
    Relock {
        is_sure: bool,
    },
    OwnerGone {
        is_sure: bool,
    },
    Inversion,
    NoPredicate,
    PredicateMet,
}

/// A lock bug, with its stacks explained.
#[derive(Clone, Debug)]
pub struct Told {
    pub cause: Cause,
    pub time: Duration,
    pub events: Vec<Event>,
    pub stuck: Vec<Stuck>,
    /// The function of each wait, by a name that is the same in every run.
    pub functions: Vec<String>,
}

#[derive(Default)]
pub struct LockFindings(Vec<Finding>);

impl LockFindings {
    pub fn all(&self) -> &[Finding] {
        &self.0
    }

    /// An inversion that has come to a deadlock is the same bug, and keeps its id.
    pub fn add(&mut self, told: Told) {
        let mut new = finding(told);
        match self.0.iter_mut().find(|old| old.id == new.id) {
            Some(old) if (new.verdict, new.kind == Kind::Deadlock) > (old.verdict, old.kind == Kind::Deadlock) => {
                new.first_seen_ms = old.first_seen_ms;
                *old = new;
            }
            Some(old) => old.count += u64::from(old.kind == new.kind),
            None => self.0.push(new),
        }
    }
}

fn finding(Told { cause, time, events, stuck, mut functions }: Told) -> Finding {
    let (kind, is_sure, reason, fix) = rule(cause);
    let verdict = if is_sure { Verdict::Confirmed } else { Verdict::Suspected };
    functions.sort_unstable();
    functions.dedup();
    let family = if kind == Kind::LostWakeup { "wait in" } else { "locks in" };
    let mut objects: Vec<&str> = Vec::new();
    for object in events.iter().filter_map(|event| event.object.as_ref()) {
        objects.extend(Some(object.name.as_str()).filter(|name| !objects.contains(name)));
    }
    Finding {
        id: id(&format!("{family} {}", functions.join(" ")), verdict),
        kind,
        verdict,
        reason: reason.to_owned(),
        count: 1,
        first_seen_ms: time.as_millis() as u64,
        variable: Some(objects.join(", ")),
        storage: None,
        events,
        related: Vec::new(),
        fix: Some(fix.to_owned()),
        stuck,
        also_data_race: false,
        evidence: Vec::new(),
        tracking: Default::default(),
    }
}

fn rule(cause: Cause) -> (Kind, bool, &'static str, &'static str) {
    const ONE_ORDER: &str = "Take these locks in one order everywhere, or release the first before taking the second.";
    match cause {
        Cause::Cycle { is_sure: true } => (
            Kind::Deadlock,
            true,
            "Each of these threads sleeps, with no timeout, until the next one releases a lock or ends.",
            ONE_ORDER,
        ),
        Cause::Cycle { is_sure: false } => (
            Kind::Deadlock,
            false,
            "These threads sleep with no timeout and seem to wait for each other, but one lock records no owner and its \
             holder is a guess.",
            ONE_ORDER,
        ),
        Cause::ConditionCycle { is_sure } => (
            Kind::Deadlock,
            is_sure,
            if is_sure {
                "A thread waits on a condition while it holds a lock that the signaller needs, and no other thread can run."
            } else {
                "A thread waits on a condition while it holds a lock that the signaller needs; it ends only if some other \
                 thread signals too."
            },
            "Release the outer lock before waiting on the condition.",
        ),
        Cause::Relock { is_sure } => (
            Kind::Deadlock,
            is_sure,
            "A thread sleeps, with no timeout, for a lock that it holds itself.",
            "Call a version of the inner function that does not lock, or release the lock before the call.",
        ),
        Cause::OwnerGone { is_sure } => (
            Kind::Deadlock,
            is_sure,
            if is_sure {
                "The thread that the lock records as its owner has exited or was cancelled without releasing it."
            } else {
                "The lock's recorded owner is no thread of this process: it has exited, or held the lock across a fork."
            },
            "Release the lock on every way out of the threads that take it, cancellation included, or make it robust.",
        ),
        Cause::Inversion => (
            Kind::LockOrderInversion,
            false,
            "Different threads take these locks in conflicting orders, with no common lock around them and no trylock; \
             only something else that keeps them apart prevents a deadlock.",
            ONE_ORDER,
        ),
        Cause::NoPredicate => (
            Kind::LostWakeup,
            false,
            "A thread has long been asleep on a condition, and tests no shared state before or after the wait, so a signal \
             that came first is lost.",
            "Wait in a loop that tests, under the mutex, a variable that the signaller sets.",
        ),
        Cause::PredicateMet => (
            Kind::LostWakeup,
            false,
            "A thread has long been asleep on a condition although what it waits for is true and the mutex is free: woken \
             now, it would go on.",
            "Change the state only under the wait's mutex, and signal after every change, with a broadcast if waiters differ.",
        ),
    }
}
