//! What a thread that sleeps on a condition is waiting for, and who would wake it.

use racewatch_model::{Addr, Form, Snapshot};

use crate::sections::{Notice, Section};
use crate::trace::{Step, Trace};
use crate::walk::Manner;
use crate::{FOLLOWED_STEPS, Lookahead, View, stack};

/// The size of `pthread_cond_t`, within which its futex words lie.
const CONDITION_BYTES: u64 = 48;
const STRAYING_RUNS: usize = 8;
const STRAYING_STEPS: u32 = 300;
const EXPLORING_RUNS: usize = 4;

/// What a waiter's code makes of the memory as it is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Predicate {
    /// It would go back to sleep, or nothing can be told.
    Unmet,
    /// It would go on.
    Met,
    /// It tests nothing, neither before the wait nor after it.
    Missing,
}

fn is_on(notice: &Notice, futex: Addr) -> bool {
    futex.0.wrapping_sub(notice.condition.address.0) < CONDITION_BYTES
}

/// Whether the wait that ends `section`, if one does, is on `futex`.
fn ends_in_wait(trace: &Trace, section: &Section, futex: Addr) -> bool {
    let end = section.released.map(|point| point.time);
    trace.sections.notices.iter().any(|it| it.waits && is_on(it, futex) && Some(it.point.time) == end)
}

fn tests<'a>(trace: &'a Trace, section: &'a Section) -> impl Iterator<Item = &'a Step> {
    let is_test = |step: &&Step| step.tested.is_some_and(|(_, time)| section.covers(time));
    trace.steps.iter().filter(|step| section.covers(step.time())).filter(is_test)
}

impl Lookahead {
    /// With the mutex of the wait.
    pub fn predicate(&mut self, view: View, snapshot: &Snapshot, futex: Addr) -> Option<(Predicate, Addr)> {
        let frame = 1 + stack::callers(view, snapshot).iter().position(|(loaded, _)| !loaded.module.is_runtime)?;
        let woken = |trace: &Trace| trace.sections.all.iter().find(|section| section.acquired.is_none()).copied();
        let trace = self.walk_from(view, snapshot, frame, Manner::Following).run(FOLLOWED_STEPS);
        let section = woken(&trace)?;
        let mutex = section.lock.address;
        if ends_in_wait(&trace, &section, futex) || section.last_guess > 0 {
            return Some((Predicate::Unmet, mutex));
        }
        let loops = (0..STRAYING_RUNS).any(|_| {
            let other = self.walk_from(view, snapshot, frame, Manner::Straying).run(STRAYING_STEPS);
            woken(&other).is_some_and(|section| ends_in_wait(&other, &section, futex))
        });
        if loops {
            return Some((
                if tests(&trace, &section).next().is_some() { Predicate::Met } else { Predicate::Unmet },
                mutex,
            ));
        }
        // With no loop round the wait, a test can only come before it.
        let start = self.before_acquisition(view, snapshot, mutex)?;
        let again = self.rerun(view, snapshot, start, Manner::Following, FOLLOWED_STEPS);
        let before = again.sections.all.first()?;
        let is_own = |test: &Step| {
            again
                .steps
                .iter()
                .any(|it| it.access().writes() && it.address() == test.address() && before.covers(it.time()))
        };
        // A test whose outcome is a guess rests on something that the mutex does not guard, such as the clock.
        let is_tested =
            tests(&again, before).any(|test| test.tested.is_some_and(|(_, time)| time != before.last_guess));
        let predicate = match ends_in_wait(&again, before, futex) {
            true if is_tested || tests(&trace, &section).next().is_some() => Predicate::Unmet,
            _ if !is_tested => Predicate::Missing,
            _ if before.last_guess > 0 || tests(&again, before).any(is_own) => Predicate::Unmet,
            _ => Predicate::Met,
        };
        Some((predicate, mutex))
    }

    /// Whether the thread, once past its own wait, may go on to wake those who sleep on `futex`. That is a
    /// condition's, or else the first word of its object.
    pub fn would_wake(&mut self, view: View, snapshot: &Snapshot, futex: Addr, is_condition: bool) -> bool {
        let wakes = |notice: &Notice| {
            !notice.waits && (notice.condition.address == futex || is_condition && is_on(notice, futex))
        };
        (0..EXPLORING_RUNS).any(|frame| {
            [Manner::Following, Manner::Exploring].into_iter().any(|manner| {
                let trace = self.walk_from(view, snapshot, frame, manner).run(FOLLOWED_STEPS);
                trace.sections.notices.iter().any(wakes)
                    || trace.steps.iter().any(|it| it.address() == Some(futex) && it.access().form == Form::Atomic)
            })
        })
    }
}
