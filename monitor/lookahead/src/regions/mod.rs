//! Regions: two accesses of one thread that belong together, so that no other thread should come between them.
//!
//! Correct programs touch the same bytes twice all day. A pair counts only if the run shows a [`Link`] between the
//! two, and nothing by which the thread would notice that another has come between.

mod entry;
mod find;

use std::hash::BuildHasher;

use racewatch_model::{Access, Addr, Link, Lock, Shape, Sighting, Site, Snapshot};
use rustc_hash::FxBuildHasher;

use self::find::Region;
use crate::sections::Section;
use crate::trace::{Step, Trace};
use crate::value::mask;
use crate::walk::{Manner, Walk};
use crate::{FOLLOWED_STEPS, Known, Lookahead, View, stack};

/// Skipped calls return guesses, so one run may miss what the next one finds.
const TRIES: usize = 3;
const REMEMBERED_PASSAGES: usize = 4000;

/// A region that a thread is about to run, and that another thread's access at this moment would break.
#[derive(Clone, Debug)]
pub struct Breach {
    pub shape: Shape,
    pub first: Visit,
    pub last: Visit,
}

/// An access that a thread is about to make.
#[derive(Clone, Debug)]
pub struct Visit {
    pub access: Access,
    /// In instructions from where the thread stands.
    pub time: u32,
    /// Innermost first.
    pub stack: Vec<Site>,
    /// The locks that the thread will have taken by then.
    pub locks: Vec<Lock>,
}

/// What another thread did while this one was held.
#[derive(Clone, Copy)]
pub struct Intrusion<'a> {
    pub site: Site,
    pub address: Addr,
    /// It stands just before or after the site.
    pub snapshot: &'a Snapshot,
    /// None if it read the bytes.
    pub wrote: Option<u64>,
    /// Nothing had changed the bytes before it came, so that value is its own doing.
    pub is_first: bool,
    /// The other was held at the entry of a region, and not at an access.
    pub at_entry: bool,
}

/// The way into each region of a run, as a sighting that holds only the locks that are held throughout.
pub(crate) fn entries(trace: &Trace) -> impl Iterator<Item = Sighting> {
    find::regions(trace).into_iter().filter_map(|region| entry::sighting(trace, &region))
}

/// What the way through a split region rests on that could say whose turn it is. Such state is read a little late, and
/// at the hold it may have been the other thread's.
enum Turns {
    None,
    /// Only on words that are compared with variables, such as an owner or a key. This is a digest of them.
    Compared(u64),
    Possible,
}

fn turns(trace: &Trace, region: &Region) -> Turns {
    let (first, last) = (&trace.steps[region.first], &trace.steps[region.last]);
    let is_heeded = |step: &&Step| {
        step.tested.is_some_and(|(_, time)| time < last.time())
            && step.address() != first.address()
            && !trace.is_lock(step)
            && trace.sections.at(step.time()).next().is_some()
    };
    let mut compared = Vec::new();
    for step in trace.steps.iter().filter(is_heeded) {
        let is_raised_flag = step.loaded == 1 && step.access().operand.least_size() <= 4 && !step.is_compared;
        let is_passed_on = step.address().is_some_and(|address| trace.steps_on(address).any(|it| it.access().writes()));
        if is_raised_flag || is_passed_on {
            return Turns::Possible;
        }
        compared.extend(step.is_compared.then(|| (step.address(), step.loaded)));
    }
    if compared.is_empty() { Turns::None } else { Turns::Compared(FxBuildHasher.hash_one(compared)) }
}

impl Lookahead {
    /// For a thread that was held on its way to the `known` bytes.
    pub fn breach(&mut self, view: View, snapshot: &Snapshot, known: Known, intrusion: Intrusion) -> Option<Breach> {
        let here = (0..TRIES).find_map(|_| {
            let trace = self.one_pass(view, snapshot, known);
            let first = trace.steps.iter().position(|step| step.address() == Some(known.address))?;
            let is_at_hand = |region: &Region| region.first == first && entry::is_unhindered(&trace, region, 0);
            let mut regions: Vec<_> = find::regions(&trace).into_iter().filter(is_at_hand).collect();
            regions.sort_by_key(|region| std::cmp::Reverse(region.link));
            let region = regions.into_iter().find(|it| self.is_broken(view, snapshot, known, &trace, it, intrusion))?;
            Some((trace, region))
        });
        let is_elsewhere = here.is_none();
        let (trace, region) = here.or_else(|| self.update_of_another_key(view, snapshot, intrusion))?;
        let (first, last) = (&trace.steps[region.first], &trace.steps[region.last]);
        let callers = stack::caller_sites(view, snapshot);
        let is_split = trace.sections.apart(first.time(), last.time()).is_some();
        let is_pointer = |value| view.space.mapping_at(Addr(value)).is_some();
        let shape = Shape {
            link: region.link,
            is_split,
            is_locked: trace.sections.throughout(first.time(), last.time()).has_exclusive(),
            is_elsewhere,
            is_sure: last.last_guess == 0
                && !is_elsewhere
                && if is_split {
                    match turns(&trace, &region) {
                        Turns::None => true,
                        Turns::Compared(words) => {
                            intrusion.site == last.point.site
                                && self.is_open_to_others(last.point.site, words, snapshot)
                        }
                        Turns::Possible => false,
                    }
                } else {
                    region.link != Link::Update || last.completes
                },
            is_compared: last.is_compared,
            is_tested: last.tested.is_some(),
            is_straight: last.sighting.source.is_some_and(|source| source.straight),
            trusts_pointer: last.is_followed
                && last.tested.is_none()
                && is_pointer(known.value)
                && (region.link == Link::ReadBack || intrusion.wrote == Some(0)),
        };
        let visit = |step: &Step| Visit {
            access: *step.access(),
            time: step.time(),
            stack: trace.route.stack(step.point, &callers),
            locks: trace.sections.at(step.time()).filter(|it| it.acquired.is_some()).map(Section::as_lock).collect(),
        };
        Some(Breach { shape, first: visit(first), last: visit(last) })
    }

    /// Among many keys, two threads seldom want the same one during a hold. It tells nearly as much if the intruder has just
    /// ended the same update with no lock across it, on bytes that other threads update too.
    fn update_of_another_key(
        &mut self,
        view: View,
        snapshot: &Snapshot,
        intrusion: Intrusion,
    ) -> Option<(Trace, Region)> {
        intrusion.wrote.filter(|_| intrusion.at_entry)?;
        let trace = self.follow(view, snapshot, None, Manner::Following);
        let region = find::regions(&trace).into_iter().find(|region| {
            let (first, last) = (&trace.steps[region.first], &trace.steps[region.last]);
            (region.link, last.point.site, last.last_guess) == (Link::Update, intrusion.site, 0)
                && last.address() != Some(intrusion.address)
                && trace.sections.apart(first.time(), last.time()).is_some()
                && !trace.sections.throughout(first.time(), last.time()).has_exclusive()
                && entry::is_unhindered(&trace, region, 0)
                && !matches!(turns(&trace, region), Turns::Possible)
        })?;
        self.is_open_to_others(intrusion.site, FxBuildHasher.hash_one(intrusion.address), intrusion.snapshot)
            .then_some((trace, region))
    }

    /// Whether another thread has been let through to `last` by the very same `words`. They cannot then name an owner.
    fn is_open_to_others(&mut self, last: Site, words: u64, snapshot: &Snapshot) -> bool {
        if self.passages.len() >= REMEMBERED_PASSAGES {
            self.passages.clear();
        }
        let first_through = *self.passages.entry((snapshot.thread.pid, last, words)).or_insert(snapshot.thread.tid);
        first_through != snapshot.thread.tid
    }

    /// Runs until the thread has come round to its first access again, or has plainly gone for other bytes.
    fn one_pass(&mut self, view: View, snapshot: &Snapshot, known: Known) -> Trace {
        let mut walk = Walk::new(view, snapshot, &mut self.knowledge, Manner::Following);
        walk.assume(known);
        walk.run_until(FOLLOWED_STEPS, |trace| {
            let mut visits = trace.steps_on(known.address);
            match (visits.next(), visits.last()) {
                (Some(latest), Some(first)) => find::is_same_place(trace, first, latest),
                (Some(_), None) => false,
                // Under a lock it may still be looking them up.
                _ if trace.sections.holds_any() => false,
                _ => trace.steps.last().is_some_and(|step| step.time() > 4 * entry::REACH),
            }
        })
    }

    fn is_broken(
        &mut self,
        view: View,
        snapshot: &Snapshot,
        known: Known,
        trace: &Trace,
        region: &Region,
        intrusion: Intrusion,
    ) -> bool {
        let (first, last) = (&trace.steps[region.first], &trace.steps[region.last]);
        let is_split = trace.sections.apart(first.time(), last.time()).is_some();
        match (region.link, intrusion.wrote) {
            (Link::Update | Link::Reread, Some(_)) | (Link::Passing, None) => true,
            (Link::ReadBack | Link::Check, _) if !intrusion.is_first => false,
            (Link::ReadBack, Some(value)) => {
                first.stored.is_none_or(|own| own.bits & mask(known.size as usize) != value)
            }
            // A thread that goes on loading the count, or sleeps on it, is waiting for the others.
            (Link::Outcome, Some(_)) => [0, 1 << 14].into_iter().all(|value| {
                let other = self.one_pass(view, snapshot, Known { value, ..known });
                let visits: Vec<_> = other.steps_on(known.address).map(|it| it.point.site).collect();
                !visits.windows(2).any(|pair| pair == [last.point.site; 2])
                    && other.sections.notices.iter().all(|notice| !notice.waits)
            }),
            // The check must have stopped holding: with the new value the thread does not go on to the last access.
            (Link::Check, Some(value)) => (0..TRIES).all(|_| {
                let other = self.one_pass(view, snapshot, Known { value, ..known });
                let mut visits = other.steps.iter().filter(|it| it.address() == first.address());
                visits.next().is_some_and(|check| {
                    // A check with an act of its own, in its critical section or by a swap, is complete as it is.
                    let is_own_act = |it: &Step| {
                        let is_together = other.sections.at(check.time()).any(|section| section.covers(it.time()));
                        it.is_swap || it.access().writes() && is_together && is_split
                    };
                    // Both outcomes of the check may call one setter.
                    let is_the_act = |it: &Step| other.route.stack(it.point, &[]) == trace.route.stack(last.point, &[]);
                    !visits.any(|it| is_own_act(it) || is_the_act(it) && !find::is_same_place(&other, check, it))
                })
            }),
            // The reader must take both variables in one critical section.
            (Link::Companions, None) => (0..TRIES).any(|_| {
                let run = self.follow(view, intrusion.snapshot, None, Manner::Following);
                run.sections.all.iter().any(|section| {
                    let mut loads = run.steps.iter().filter(|it| section.covers(it.time()) && !it.access().writes());
                    (section.acquired.is_none() || loads.clone().any(|load| load.point.site == intrusion.site))
                        && loads.any(|load| load.address() == last.address())
                })
            }),
            // The writer must change both in one. The one that it changes first shows only in its next round.
            (Link::Pairing, Some(_)) => (0..TRIES).any(|_| {
                let run = self.follow(view, intrusion.snapshot, None, Manner::Following);
                let distance = last.address().map(|second| second.0.wrapping_sub(intrusion.address.0));
                let stores = || run.steps.iter().filter(|it| it.access().writes());
                stores().filter(|it| it.point.site == intrusion.site).any(|store| {
                    let second = store.address().zip(distance).map(|(own, by)| Addr(own.0.wrapping_add(by)));
                    let mut together =
                        stores().filter(|it| run.sections.throughout(store.time(), it.time()).has_exclusive());
                    together.any(|it| second.is_some_and(|second| it.covers(second)))
                })
            }),
            _ => false,
        }
    }
}
