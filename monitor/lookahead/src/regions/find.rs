//! Finds the regions of a run.

use racewatch_model::{Form, Link};

use crate::sections::Section;
use crate::trace::{Step, Trace};
use crate::value::Trust;

/// How many stores of a critical section are paired with those of the next.
const COMPANIONS: usize = 3;
/// So many instructions after a load, what the thread does no longer belongs to it.
const AFTERMATH: u32 = 200;

/// Two steps of a trace.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Region {
    pub link: Link,
    pub first: usize,
    pub last: usize,
}

pub(crate) fn regions(trace: &Trace) -> Vec<Region> {
    let on_one_variable = (0..trace.steps.len()).filter_map(|last| ending_at(trace, last));
    on_one_variable
        .filter(|region| !is_checked_again(trace, region) && !is_slot_reused(trace, region))
        .chain(companions(trace))
        .chain(pairings(trace))
        .collect()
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
        _ if is_same_place(trace, a, b) || trace.is_lock(b) => return None,
        (true, false) if asks_outcome(trace, a, b) && !is_followed_by_store(trace, last) && is_in_order() => {
            Link::Outcome
        }
        _ if !is_simple(a) => return None,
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

/// Whether a count is changed with no look at the result, which is then loaded: at once after an atomic change, or to
/// be tested after a locked one.
fn asks_outcome(trace: &Trace, change: &Step, load: &Step) -> bool {
    let is_locked = trace.sections.apart(change.time(), load.time()).is_some();
    let is_looked_at = [change]
        .into_iter()
        .chain(change.origin.map(|origin| &trace.steps[origin]))
        .any(|it| it.tested.is_some_and(|(_, time)| time < load.time()));
    (change.is_silent || is_locked && change.is_update() && load.tested.is_some())
        && !is_looked_at
        && load.last_gap < change.time()
        && load.time() - change.time() < AFTERMATH
        && load.access().operand.length == change.access().operand.length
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
/// its own the first value is mostly meant to be seen, unless it is the mere absence of a second that follows at once.
fn is_passing(trace: &Trace, a: &Step, b: &Step) -> bool {
    let is_constant = |step: &Step| step.stored.is_some_and(|value| value.taint == 0 && value.trust == Trust::Sure);
    let differ = a.stored.zip(b.stored).is_none_or(|(a, b)| a.bits != b.bits);
    let is_locked = trace.sections.throughout(a.time(), b.time()).has_exclusive();
    let clears = is_constant(a) && a.stored.is_some_and(|value| value.bits == 0) && !b.is_update();
    differ
        && if trace.sections.apart(a.time(), b.time()).is_some() {
            clears && b.last_gap < a.time()
        } else {
            is_locked || clears || is_constant(b)
        }
}

/// Whether the two accesses share their bytes only by chance: an item is taken out of a stack or a ring, and one is put in
/// where that has made room.
fn is_slot_reused(trace: &Trace, region: &Region) -> bool {
    let (a, b) = (&trace.steps[region.first], &trace.steps[region.last]);
    // The address comes from a word that the same critical section changes.
    let moves_cursor = |step: &Step, other: &Step| {
        let Some(section) = trace.sections.apart(step.time(), other.time()) else { return false };
        let inside = || trace.steps.iter().filter(|it| section.covers(it.time()) && it.address().is_some());
        let mut cursors = inside().filter(|it| it.taint & step.led_by != 0 && it.time() < step.time());
        cursors.any(|cursor| inside().any(|it| it.access().writes() && it.address() == cursor.address()))
    };
    match region.link {
        Link::Update => moves_cursor(b, a) || moves_cursor(a, b) && a.led_by != b.led_by,
        _ => moves_cursor(a, b) && moves_cursor(b, a),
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
    let claims = |step: &Step| {
        step.access().writes()
            && in_opening(step)
            && !trace.is_lock(step)
            && earlier(step).is_some_and(is_tested_in_time)
    };
    // A container that is searched twice for one key compares the same words twice, but not with each other. Unlike an
    // owner or a version, they are reached by an index or by what is loaded under the same lock.
    let remembered = trace.steps.iter().filter(|step| in_opening(step)).fold(0, |all, step| all | step.taint);
    let is_searched_for = |step: &Step| step.access().operand.index.is_some() || step.led_by & remembered != 0;
    let is_found_again = |step: &Step| earlier(step).is_some_and(|it| in_opening(it) && is_searched_for(it));
    // The key may lie in shared memory too.
    let looks_up_again = |step: &Step| {
        let mut sides = trace.steps[..region.last].iter().filter(|it| it.taint & step.compared != 0);
        let is_repeated = std::iter::successors(earlier(step), |it| earlier(it)).any(in_opening);
        step.compared & remembered == 0 && is_repeated && sides.any(is_found_again)
    };
    let validates = |step: &Step| {
        let is_live = step.tested.is_some_and(|(frame, _)| trace.route.is_live(frame, b.point));
        let is_locked = trace.sections.at(step.time()).next().is_some();
        step.time() > a.time()
            && !in_opening(step)
            && (is_tested_in_time(step) || step.is_swap)
            && !trace.is_lock(step)
            && (step.address() == a.address()
                || step.access().form == Form::Atomic
                || step.is_compared && (is_live || is_locked) && !looks_up_again(step)
                || earlier(step).is_some_and(|mark| mark.access().writes() && in_opening(mark)))
    };
    // A second load may be tested itself: under its lock or, with none, by the function that made it or a caller.
    let is_retested = region.link == Link::Check
        && b.tested.is_some_and(|(frame, time)| match trace.sections.apart(b.time(), a.time()) {
            Some(section) => !b.access().writes() && section.covers(time),
            None => !b.access().writes() && trace.route.is_live(frame, b.point),
        });
    // A load that is compared with the one before it ends a read under a sequence lock, and permits no later act.
    let ends_read = |step: &Step| {
        let is_opening = |it: &Step| !it.access().writes() && it.point.site != a.point.site;
        step.point.site == a.point.site
            && earlier(step).is_some_and(|it| is_opening(it) && step.compared & it.taint != 0)
    };
    let is_validation = region.link == Link::Check && opening.is_none() && trace.steps.iter().any(ends_read);
    !region.link.fears_reads()
        && (is_retested
            || is_validation
            || trace.steps[..region.last].iter().any(|step| claims(step) || validates(step)))
}

/// Each critical section that the run began, with the next of the same lock.
fn successive(trace: &Trace) -> impl Iterator<Item = [&Section; 2]> {
    let sections = trace.sections.all.iter().enumerate().filter(|(_, section)| section.acquired.is_some());
    sections
        .filter_map(|(n, first)| Some([first, trace.sections.all[n + 1..].iter().find(|it| it.lock == first.lock)?]))
}

/// The section's first few stores, or loads, of single variables.
fn variables<'a>(trace: &'a Trace, section: &Section, writes: bool) -> Vec<(usize, &'a Step)> {
    let is_inside =
        |step: &Step| section.covers(step.time()) && step.access().writes() == writes && !trace.is_lock(step);
    let is_single = |step: &Step| step.address().is_some() && step.access().operand.index.is_none();
    trace.steps.iter().enumerate().filter(|(_, step)| is_inside(step) && is_single(step)).take(COMPANIONS).collect()
}

/// The accesses of two successive sections that are to different variables, and related.
fn across_sections(trace: &Trace, link: Link, writes: bool, are_related: impl Fn(&Step, &Step) -> bool) -> Vec<Region> {
    let mut regions = Vec::new();
    for [before, after] in successive(trace).map(|pair| pair.map(|section| variables(trace, section, writes))) {
        let is_among = |step: &Step, steps: &[(usize, &Step)]| steps.iter().any(|it| it.1.address() == step.address());
        for &(first, a) in before.iter().filter(|(_, a)| !is_among(a, &after)) {
            let belongs =
                |b: &Step| !is_among(b, &before) && are_related(a, b) && trace.route.follows(a.point, b.point);
            let partners = after.iter().filter(|(_, b)| belongs(b));
            regions.extend(partners.map(|&(last, _)| Region { link, first, last }));
        }
    }
    regions
}

fn companions(trace: &Trace) -> Vec<Region> {
    across_sections(trace, Link::Companions, true, are_related)
}

/// Two values are a pair if the thread combines them. What one merely leads to is not its pair, and a thread that
/// looks at the first again, or changes the second, may know what it is doing.
fn pairings(trace: &Trace) -> Vec<Region> {
    across_sections(trace, Link::Pairing, false, |a, b| {
        let (both, aftermath) = (a.taint | b.taint, b.time()..b.time() + AFTERMATH);
        let is_revisited = |step: &Step| {
            let mut later = trace.steps.iter().filter(|it| it.time() > step.time() && it.time() < aftermath.end);
            later.any(|it| it.address() == step.address() && !is_same_place(trace, step, it))
        };
        b.led_by & a.taint == 0
            && both.count_ones() == 2
            && trace.combinations.iter().any(|(time, taint)| aftermath.contains(time) && taint & both == both)
            && !is_revisited(a)
            && !is_revisited(b)
    })
}

/// Two counters that count on their own are no pair. Two new values are, and so is an amount that is moved.
fn are_related(a: &Step, b: &Step) -> bool {
    match (a.is_update(), b.is_update()) {
        (false, false) => true,
        (true, true) => a.added != 0 && a.added.wrapping_add(b.added) == 0,
        _ => a.stored.zip(b.stored).is_some_and(|(a, b)| a.taint & b.taint != 0),
    }
}
