//! Finds the regions of a run.

use racewatch_model::{Form, Link};

use crate::sections::Section;
use crate::trace::{Step, Trace};
use crate::value::Trust;

/// How many stores of a critical section are paired with those of the next.
const COMPANIONS: usize = 3;

/// Two steps of a trace.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub link: Link,
    pub first: usize,
    pub last: usize,
}

pub(crate) fn regions(trace: &Trace) -> Vec<Region> {
    let on_one_variable = (0..trace.steps.len()).filter_map(|last| ending_at(trace, last));
    on_one_variable.filter(|region| !is_checked_again(trace, region)).chain(companions(trace)).collect()
}

fn ending_at(trace: &Trace, last: usize) -> Option<Region> {
    let b = &trace.steps[last];
    // An atomic instruction is no plain access, unless it is an `xchg` that merely stores.
    let is_simple = |step: &Step| step.access().form != Form::Atomic || step.stored.is_some() && step.tested.is_none();
    // An atomic addition does not look at the value first, so it can be the act after a check.
    let is_blind = b.access().form == Form::Atomic && b.stored.is_none() && !b.is_swap;
    let mut first = b.previous.filter(|_| is_simple(b) || is_blind)?;
    // The load of an update, or one in the store's own critical section, is part of the act.
    let is_part_of_act = |load: &Step, earlier: &Step| {
        let is_own_load = b.sighting.source.is_some_and(|it| it.straight && it.load.site == load.point.site);
        let section = trace.sections.apart(b.time(), earlier.time());
        b.access().writes()
            && !load.access().writes()
            && (is_own_load || section.is_some_and(|it| it.covers(load.time())))
    };
    while let Some(earlier) = trace.steps[first].previous
        && !trace.steps[earlier].access().writes()
        && is_part_of_act(&trace.steps[first], &trace.steps[earlier])
    {
        first = earlier;
    }
    let a = &trace.steps[first];
    let is_in_order = || trace.route.follows(a.point, b.point);
    let link = match (a.access().writes(), b.access().writes()) {
        _ if is_same_place(trace, a, b) || !is_simple(a) || trace.is_lock(b) => return None,
        _ if is_blind && (a.access().writes() || a.access().operand.length != b.access().operand.length) => {
            return None;
        }
        (false, true) if b.origin == Some(first) => Link::Update,
        (false, false) if is_followed_by_store(trace, last) || !is_in_order() => return None,
        (false, _) if a.tested.is_some_and(|(_, time)| time < b.time()) => Link::Check,
        (false, false) if b.last_gap < a.time() => Link::Reread,
        (true, false) if !a.is_update() && !is_followed_by_store(trace, last) && is_in_order() => Link::ReadBack,
        (true, true) if is_passing(trace, a, b) && is_in_order() => Link::Passing,
        _ => return None,
    };
    Some(Region { link, first, last })
}

/// One getter may serve both accesses, if it is called from two places.
pub(super) fn is_same_place(trace: &Trace, a: &Step, b: &Step) -> bool {
    a.point.site == b.point.site && trace.route.is_same_path(a.point, b.point)
}

/// Whether the load goes on to a store that belongs to it.
fn is_followed_by_store(trace: &Trace, load: usize) -> bool {
    let time = trace.steps[load].time();
    let next = trace.steps[load..].iter().find(|step| step.previous == Some(load) && step.access().writes());
    next.is_some_and(|store| store.origin == Some(load) || trace.sections.at(time).any(|it| it.covers(store.time())))
}

/// Two stores in one critical section, or a mark that is set and taken back with none. Where each has a section of
/// its own the first value is mostly meant to be seen, unless it is the mere absence of the second.
fn is_passing(trace: &Trace, a: &Step, b: &Step) -> bool {
    let is_constant = |step: &Step| step.stored.is_some_and(|value| value.taint == 0 && value.trust == Trust::Sure);
    let differ = a.stored.zip(b.stored).is_none_or(|(a, b)| a.bits != b.bits);
    let is_locked = trace.sections.throughout(a.time(), b.time()).has_exclusive();
    let clears = is_constant(a) && a.stored.is_some_and(|value| value.bits == 0) && !b.is_update();
    differ
        && if trace.sections.apart(a.time(), b.time()).is_some() {
            clears
        } else {
            is_locked || clears || is_constant(b)
        }
}

/// Whether the thread would notice that another has come between, or keeps the others out by some means of its own.
fn is_checked_again(trace: &Trace, region: &Region) -> bool {
    let (a, b) = (&trace.steps[region.first], &trace.steps[region.last]);
    let opening = trace.sections.apart(a.time(), b.time());
    let in_opening = |step: &Step| opening.is_some_and(|section| section.covers(step.time()));
    let earlier = |step: &Step| step.previous.map(|previous| &trace.steps[previous]);
    let is_tested_in_time = |step: &Step| step.tested.is_some_and(|(_, time)| time < b.time());

    // The first section tests a flag and sets it, as when it claims the object.
    let claims =
        |step: &Step| step.access().writes() && in_opening(step) && earlier(step).is_some_and(is_tested_in_time);
    let validates = |step: &Step| {
        let is_live = step.tested.is_some_and(|(frame, _)| trace.route.is_live(frame, b.point));
        let is_locked = trace.sections.at(step.time()).next().is_some();
        step.time() > a.time()
            && !in_opening(step)
            && (is_tested_in_time(step) || step.is_swap)
            && !trace.is_lock(step)
            && (step.address() == a.address()
                || step.access().form == Form::Atomic
                || step.is_compared && (is_live || is_locked)
                || earlier(step).is_some_and(|mark| mark.access().writes() && in_opening(mark)))
    };
    // A second load may be tested itself: under its lock or, with none, by the function that made it or a caller.
    let is_retested = region.link == Link::Check
        && b.tested.is_some_and(|(frame, time)| match trace.sections.apart(b.time(), a.time()) {
            Some(section) => !b.access().writes() && section.covers(time),
            None => !b.access().writes() && trace.route.is_live(frame, b.point),
        });
    !region.link.fears_reads()
        && (is_retested || trace.steps[..region.last].iter().any(|step| claims(step) || validates(step)))
}

fn companions(trace: &Trace) -> Vec<Region> {
    let stores = |section: &Section| {
        let inside = |(_, step): &(usize, &Step)| section.covers(step.time()) && step.access().writes();
        let stores = trace.steps.iter().enumerate().filter(inside).filter(|(_, step)| !trace.is_lock(step));
        stores
            .filter(|(_, step)| step.address().is_some() && step.access().operand.index.is_none())
            .take(COMPANIONS)
            .collect::<Vec<_>>()
    };
    let mut regions = Vec::new();
    let sections = trace.sections.all.iter().enumerate().filter(|(_, section)| section.acquired.is_some());
    for (index, section) in sections {
        let Some(next) = trace.sections.all[index + 1..].iter().find(|it| it.lock == section.lock) else { continue };
        let (before, after) = (stores(section), stores(next));
        let is_among =
            |step: &Step, stores: &[(usize, &Step)]| stores.iter().any(|it| it.1.address() == step.address());
        for &(first, a) in before.iter().filter(|(_, a)| !is_among(a, &after)) {
            let belongs =
                |b: &Step| !is_among(b, &before) && are_related(a, b) && trace.route.follows(a.point, b.point);
            let partners = after.iter().filter(|(_, b)| belongs(b));
            regions.extend(partners.map(|&(last, _)| Region { link: Link::Companions, first, last }));
        }
    }
    regions
}

/// Two counters that count on their own are no pair. Two new values are, and so is an amount that is moved.
fn are_related(a: &Step, b: &Step) -> bool {
    match (a.is_update(), b.is_update()) {
        (false, false) => true,
        (true, true) => a.added != 0 && a.added.wrapping_add(b.added) == 0,
        _ => a.stored.zip(b.stored).is_some_and(|(a, b)| a.taint & b.taint != 0),
    }
}
