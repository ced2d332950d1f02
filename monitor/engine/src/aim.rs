//! Chooses how to aim at a candidate, and where a hold is harmless.

use std::time::Duration;

use racewatch_model::{Aim, Approach, Bytes, Hold, Link, SLOTS, Stop, Thread};
use smallvec::SmallVec;

use crate::candidate::{Candidate, Subject, Traffic};
use crate::sites::{SiteInfo, Sites};

const FIRST_WINDOW: Duration = Duration::from_millis(4);
/// Long enough for something that happens once a second.
const LONGEST_WINDOW: Duration = Duration::from_millis(1200);
/// How long a writer is kept from its CPU in a watch by site. Threads that wait for that CPU may lengthen the hold.
const SITE_PATIENCE: Duration = Duration::from_micros(150);
const LEAST_PATIENCE: Duration = Duration::from_micros(400);
const LONGEST_PATIENCE: Duration = Duration::from_micros(1500);
/// When one site is this many times as frequent as the other, it uses up the traps before the other comes by.
const LOPSIDED: f64 = 15.0;
/// From this ratio on, a watch by site holds only the rarer.
const UNEVEN: f64 = 3.0;
/// How many threads one watch catches before a nesting, at most. The locks may be other ones each time.
const NESTINGS: u32 = 12;
/// How many addresses a census takes, and how many threads are caught to be followed.
const CENSUS: u32 = 160;
const FOLLOWED: u32 = 6;
/// Arming a watch costs as much as two or three holds, so a good candidate gets more than that.
const HOLDS: u32 = 5;
/// A number of near misses.
const CLOSELY_SHARED: u64 = 12;
/// Hits a second.
const FREQUENT: f64 = 2000.0;
/// Hits a second. A write that is rarer would seldom fall into a hold of the reader.
const AWAITABLE: f64 = 50.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Way {
    /// Execute breakpoints on both sites, with holds.
    BySite,
    /// A data watchpoint, with holds after the write.
    ByAddress,
    /// One hold at one access, mostly the rarer, during which the other threads watch its address.
    FromRareSide,
    /// No holds: who touches these bytes, or does this function run?
    Survey,
    /// No holds: threads are caught at both sites, to be followed from there.
    Following,
}

/// Who must be armed for the watch to succeed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Needs {
    /// Both sides of a collision.
    Everyone,
    /// Any thread that comes by.
    Anyone,
    /// One thread that comes by. More would only use up the traps.
    One,
}

/// A watch that still lacks its threads.
pub(crate) struct Draft {
    pub way: Way,
    pub aims: SmallVec<Aim, 4>,
    pub needs: Needs,
    /// Threads that are known to come by.
    pub executors: SmallVec<Thread, 8>,
    /// How long it would take to get the hits that are wanted.
    pub window: Duration,
    pub traps: u32,
    pub holds: u32,
    pub seeds: u32,
}

pub(crate) fn draft(candidate: &Candidate, sites: &Sites) -> Option<Draft> {
    match candidate.subject {
        Subject::Pair(..) if candidate.is_region() => Some(region(candidate, candidate.sides(sites)?)),
        Subject::Pair(..) => pair(candidate, candidate.sides(sites)?, sites),
        // A word that changes but is not written within moments is written seldom.
        Subject::Word(_) => Some(survey(data(candidate.bytes?, true), 1, escalated(4 * candidate.silences))),
        Subject::Guarded(_) => {
            let aim = data(candidate.bytes?, candidate.tries.is_multiple_of(2));
            Some(Draft { needs: Needs::Everyone, ..survey(aim, 24, escalated(candidate.silences)) })
        }
        Subject::Scout(site) => Some(survey(Aim::Scout(site), 1, escalated(candidate.silences + 1))),
        Subject::Nesting(site) => {
            let looks = (2 << candidate.tries.min(3)).min(NESTINGS);
            let executors = candidate.executor.into_iter().collect();
            Some(Draft {
                seeds: looks,
                executors,
                ..survey(Aim::Nesting(site), looks, escalated(candidate.silences + 2))
            })
        }
    }
}

fn escalated(silences: u32) -> Duration {
    (FIRST_WINDOW * 5u32.pow(silences.min(4))).min(LONGEST_WINDOW)
}

fn time_for(hits: u32, site: &SiteInfo) -> Duration {
    let seconds = site.rate().map_or(0.0, |rate| f64::from(hits) / rate);
    Duration::from_secs_f64(seconds.clamp(FIRST_WINDOW.as_secs_f64(), LONGEST_WINDOW.as_secs_f64()))
}

fn pair(candidate: &Candidate, [a, b]: [&SiteInfo; 2], sites: &Sites) -> Option<Draft> {
    let latest = a.latest.filter(|(thread, _)| thread.pid == candidate.pid).map(|(_, bytes)| bytes);
    let (bytes, window, tries) = (candidate.bytes.or(latest), escalated(candidate.silences), candidate.tries);
    let by_address =
        || bytes.and_then(|bytes| by_address(bytes, a, b, window).or_else(|| by_address(bytes, b, a, window)));
    if a.in_runtime || b.in_runtime {
        return [a, b].into_iter().find_map(from_rare_side).filter(|_| tries % 2 == 1).or_else(by_address);
    }
    let (rarer, commoner) = if a.rate() <= b.rate() { (a, b) } else { (b, a) };
    let is_lopsided = rarer.is_rarer(commoner, LOPSIDED);
    let is_awaitable =
        !b.access.writes() && a.rate().is_some_and(|rate| rate >= AWAITABLE) && (a.is_foreign || a.is_rarer(b, UNEVEN));
    let is_alone = a.access.id() == b.access.id();
    // Whoever gets an object may well make the same update to it, which a watch by site shows.
    let lacks_partner = a.is_foreign && is_alone && (!a.is_update() || tries % 4 >= 2 && !candidate.is_bare());
    let for_readers = || latest.map(|bytes| Draft { needs: Needs::Everyone, ..survey(data(bytes, false), 12, window) });
    let other = match candidate.traffic {
        // Follow-ups need a thread to stand before its access, which only a watch by site gives.
        _ if candidate.follow_ups > 0 && (!is_lopsided || tries % 2 == 0) => None,
        // Whoever got the object has yet to come by, and may be a thread that is only just starting.
        _ if lacks_partner && tries % 2 == 1 && candidate.needs_survey() => for_readers(),
        _ if lacks_partner && tries % 4 != 3 => from_rare_side(a),
        // Where readers never come by after the write, as with a teardown, it is the write that has to catch up.
        _ if is_awaitable && candidate.awaits_writer(a) => preempted(b, Stop::After, time_for(1, a)),
        _ if is_lopsided && tries % 8 != 7 => from_rare_side(rarer),
        Traffic::Unknown => None,
        // Among many objects no one is touched often, but a few hundred addresses soon have one in common.
        Traffic::Scattered if candidate.needs_census() && !a.is_mostly_locked() => {
            Some(Draft { traps: CENSUS, holds: 0, window: time_for(CENSUS, a), ..by_site(candidate, [a, b], sites) })
        }
        // Threads that meet too seldom to collide can still be followed, to see what orders them.
        Traffic::Scattered if candidate.needs_following() => Some(Draft {
            way: Way::Following,
            traps: FOLLOWED,
            holds: 0,
            seeds: FOLLOWED,
            ..by_site(candidate, [a, b], sites)
        }),
        Traffic::Overtaken if tries % 4 != 3 => from_rare_side(a),
        // A site that is alone so far may have readers that nobody has seen.
        _ if is_alone && candidate.bare == 0 && candidate.needs_survey() => for_readers(),
        Traffic::Scattered if candidate.bare == 0 && tries % 4 != 3 => None,
        // Objects that threads share within moments are few at a time, though a short watch may see each only once.
        Traffic::Scattered if candidate.near_misses >= CLOSELY_SHARED && tries % 4 != 3 => None,
        // Among many objects, only a data watchpoint lets the partners run at full speed during a hold.
        Traffic::Scattered if tries % 4 == 1 => by_address().or_else(|| from_rare_side(a)),
        Traffic::Scattered if tries % 8 > 0 => from_rare_side(a).or_else(by_address),
        _ => None,
    };
    other.or_else(|| Some(by_site(candidate, [a, b], sites)))
}

/// Only the thread that is about to enter the region is held.
fn region(candidate: &Candidate, [entry, remote]: [&SiteInfo; 2]) -> Draft {
    let is_lopsided = entry.is_rarer(remote, LOPSIDED);
    // A check may seldom lead to its act, as when a cache seldom misses, and may fail only at one value, as when the last
    // item is taken. Passing over the other values costs only a trap each.
    let hold = match (entry.access.entry(), candidate.tries % 3) {
        (Some(Link::Check), 1) if candidate.untried != candidate.untried.except(Hold::IF_ZERO) => Hold::IF_ZERO,
        (Some(Link::Check), 1 | 2) => candidate.untried.except(Hold::IF_ZERO),
        (Some(Link::Check), _) => candidate.untried,
        _ => Hold::ALWAYS,
    };
    let mut aims =
        [(entry, hold), (remote, Hold::NEVER)].map(|(site, hold)| Aim::Site { approach: site.approach(), hold });
    // One breakpoint cannot serve both, as when the other thread runs the same region.
    if let Some(bytes) = candidate.bytes.filter(|_| aims[0].shares_address_with(&aims[1])) {
        aims[1] = data(bytes, remote.access.writes());
    }
    let by_site = || Draft {
        way: Way::BySite,
        aims: aims.into_iter().collect(),
        needs: Needs::Everyone,
        executors: executors(&[entry, remote]),
        window: time_for(3, entry),
        traps: 48,
        holds: HOLDS,
        seeds: 0,
    };
    from_rare_side(entry).filter(|_| is_lopsided && candidate.tries % 8 != 7).unwrap_or_else(by_site)
}

fn by_site(candidate: &Candidate, [a, b]: [&SiteInfo; 2], sites: &Sites) -> Draft {
    // A hold belongs at the edge of a region, so the site further from the thread's previous access comes first.
    // Then comes an update, before which a hold proves the most, and then the rarer site.
    let merit = |site: &SiteInfo, other: &SiteInfo| {
        let (gap, other_gap) = (sites.gap_before_approach(site), sites.gap_before_approach(other));
        (2 * gap >= other_gap && gap > 0, site.is_update() && other.access.writes(), site.is_rarer(other, UNEVEN))
    };
    let mut aims: SmallVec<Aim, 4> = SmallVec::new();
    let mut add = |approach: Approach, holds| {
        let aim = Aim::Site { approach, hold: if holds { Hold::ALWAYS } else { Hold::NEVER } };
        aims.extend(Some(aim).filter(|aim| !aims.iter().any(|known| known.shares_address_with(aim))));
    };
    for (site, other) in [(a, b), (b, a)] {
        // A store that is far from its load is never held: the thread waits before the load instead.
        let distant_load = site.source.filter(|source| !source.straight).map(|source| source.load);
        if let Some(load) = distant_load.filter(|_| other.access.writes()) {
            add(Approach { at: load.site, operand: load.operand, access: load }, true);
        }
        add(site.approach(), distant_load.is_none() && merit(site, other) >= merit(other, site));
    }
    // A thread that is preempted after its access wounds nothing, and gives way to a partner that waits for its CPU.
    // An update takes turns, since only a hold before it can show that it is lost.
    let (leader, patience) = leader(candidate, [a, b]);
    let gives_way =
        candidate.follow_ups == 0 && leader.ends_region() && (!leader.is_update() || candidate.tries % 3 != 1);
    let echo = Aim::Echo { access: leader.access, stop: Stop::After, patience };
    let is_long = patience > SITE_PATIENCE;
    let is_leader = |aim: &Aim| matches!(*aim, Aim::Site { approach, hold } if approach == leader.approach() && (is_long || hold == Hold::ALWAYS));
    if gives_way
        && candidate.is_bare()
        && aims.len() < SLOTS
        && !aims.iter().any(|aim| aim.shares_address_with(&echo))
        && let Some(position) = aims.iter().position(is_leader)
    {
        for aim in &mut aims {
            if let (Aim::Site { hold, .. }, true) = (aim, is_long) {
                *hold = Hold::NEVER;
            }
        }
        aims[position] = Aim::Herald(leader.approach());
        aims.push(echo);
    }
    let is_seldom = [a, b].iter().all(|site| site.rate().is_some_and(|rate| rate < FREQUENT));
    let (traps, holds) = match candidate.is_bare() || candidate.follow_ups > 0 {
        // Holds would be wasted if one of the two never comes by.
        true if candidate.tries == 0 && candidate.follow_ups == 0 && !(a.has_been_hit() && b.has_been_hit()) => (12, 0),
        true if is_seldom => (48, 8),
        true => (48, HOLDS),
        false if candidate.tries == 0 => (6, 0),
        false => (12, 1),
    };
    let holds =
        if aims.contains(&echo) { holds.min(LONGEST_PATIENCE.div_duration_f64(patience) as u32) } else { holds };
    // A look from the very site tells best which locks are held there.
    let seeds = if candidate.tries < 2 && [a, b].iter().any(|site| site.is_little_known()) { 2 } else { 0 };
    let window = time_for(holds.max(3), a).max(time_for(holds.max(3), b));
    Draft { way: Way::BySite, aims, needs: Needs::Everyone, executors: executors(&[a, b]), window, traps, holds, seeds }
}

/// Whom to park after its access, and for how long. Threads that feed each other keep their distance, so a hold
/// spans it. Where the write comes last, as in a teardown, it is the other side that has to wait.
fn leader<'a>(candidate: &Candidate, [a, b]: [&'a SiteInfo; 2]) -> (&'a SiteInfo, Duration) {
    let spanning = |gap: Duration| (gap * 3 / 2).clamp(SITE_PATIENCE, LONGEST_PATIENCE);
    let has_turn = |after_b| {
        let is_nearer = candidate.gaps[0].is_none_or(|after_a| after_b < after_a);
        (SITE_PATIENCE..LONGEST_PATIENCE).contains(&after_b) && is_nearer != candidate.tries.is_multiple_of(3)
    };
    match candidate.gaps {
        [_, Some(after_b)] if !a.is_update() && has_turn(after_b) => (b, spanning(after_b)),
        [after_a, _] => (a, after_a.map_or(SITE_PATIENCE, spanning)),
    }
}

fn executors(sites: &[&SiteInfo]) -> SmallVec<Thread, 8> {
    sites.iter().flat_map(|site| site.executors.iter().copied()).collect()
}

fn data(bytes: Bytes, writes_only: bool) -> Aim {
    Aim::Data { address: bytes.address, writes_only, hold_after: None }
}

fn survey(aim: Aim, traps: u32, window: Duration) -> Draft {
    Draft {
        way: Way::Survey,
        aims: [aim].into(),
        needs: Needs::Anyone,
        executors: SmallVec::new(),
        window,
        traps,
        holds: 0,
        seeds: matches!(aim, Aim::Scout(_)).into(),
    }
}

/// Reads are left out where they can be, so that no trap falls between an update's load and its store.
fn by_address(bytes: Bytes, held: &SiteInfo, other: &SiteInfo, window: Duration) -> Option<Draft> {
    let aim = Aim::Data { address: bytes.address, writes_only: other.access.writes(), hold_after: Some(held.access) };
    let (way, needs, executors) = (Way::ByAddress, Needs::Everyone, executors(&[held, other]));
    (held.access.writes() && held.ends_region()).then(|| Draft {
        way,
        aims: [aim].into(),
        needs,
        executors,
        window,
        traps: 24,
        holds: 3,
        seeds: 0,
    })
}

/// The edge of a region is after a write, and before anything else.
fn from_rare_side(rare: &SiteInfo) -> Option<Draft> {
    // The longer the wait for an access, the more a long hold is worth.
    preempted(rare, if rare.access.writes() { Stop::After } else { Stop::Before }, time_for(1, rare) / 100)
}

fn preempted(rare: &SiteInfo, stop: Stop, patience: Duration) -> Option<Draft> {
    let patience = patience.clamp(LEAST_PATIENCE, LONGEST_PATIENCE);
    let late = Aim::Late { writes_only: !rare.access.fears_reads() };
    (rare.ends_region() && !rare.in_runtime).then(|| Draft {
        way: Way::FromRareSide,
        aims: [Aim::Herald(rare.approach()), Aim::Echo { access: rare.access, stop, patience }, late].into(),
        needs: if rare.rate().is_some_and(|rate| rate > FREQUENT) { Needs::One } else { Needs::Anyone },
        executors: executors(&[rare]),
        window: time_for(4, rare),
        traps: 32,
        holds: 1,
        seeds: 0,
    })
}

#[cfg(test)]
mod tests {
    use racewatch_model::report::Action;
    use racewatch_model::{Access, FileAddr, Form, Length, ModuleId, Operand, Pid, Sighting, Site};

    use super::*;

    /// Two sites that meet with no lock, and how often each comes by in a second.
    fn bare_pair(sides: [(Action, Form, usize); 2]) -> (Candidate, Sites) {
        let mut sites = Sites::default();
        let [a, b] = sides.map(|(action, form, rate)| {
            let site = Site { module: ModuleId(0), address: FileAddr(16 * sites.len() as u64) };
            let operand = Operand::at(None, 0, Length::Bytes(4));
            let access = Access { site, action, operand, form, stored: None, next: Some(FileAddr(site.address.0 + 4)) };
            sites.learn(None, &Sighting::bare(access, None), true);
            sites.get_mut(access.id()).unwrap().measured(rate, Duration::from_secs(1));
            access.id()
        });
        (Candidate { bare: 1, ..Candidate::new(Subject::pair(a, b), Pid(1)) }, sites)
    }

    /// What is preempted in each of the first tries, and where.
    fn stops(writes: usize, reads: usize) -> Vec<(Action, Stop)> {
        let (candidate, sites) = bare_pair([(Action::Write, Form::Plain, writes), (Action::Read, Form::Plain, reads)]);
        let aims = (0..7).flat_map(|tries| draft(&Candidate { tries, ..candidate.clone() }, &sites).unwrap().aims);
        aims.filter_map(|aim| if let Aim::Echo { access, stop, .. } = aim { Some((access.action, stop)) } else { None })
            .collect()
    }

    #[test]
    fn a_hot_reader_is_held_only_after_the_writer_and_only_if_that_comes_often_enough() {
        let [write, read] = [Action::Write, Action::Read].map(|action| (action, Stop::After));
        assert_eq!(stops(2000, 50_000), [write, write, write, write, read, write, read]);
        assert_eq!(stops(1, 50_000), [write; 7]);
        assert_eq!(stops(2000, 2000), [write; 7]);
        assert_eq!(stops(50_000, 1), [(Action::Read, Stop::Before); 7]);
    }

    #[test]
    fn a_hold_spans_the_distance_at_which_the_partner_follows() {
        let (candidate, sites) = bare_pair([(Action::Write, Form::Plain, 800), (Action::Read, Form::Plain, 800)]);
        let parked = |micros: [u64; 2], tries| {
            let gaps = micros.map(|it| Some(Duration::from_micros(it)));
            match draft(&Candidate { gaps, tries, ..candidate.clone() }, &sites).unwrap().aims[..] {
                [.., Aim::Echo { access, patience, .. }] => (access.action, patience.as_micros()),
                ref other => panic!("{other:?}"),
            }
        };
        assert_eq!([2, 3].map(|tries| parked([400, 900], tries)), [(Action::Write, 600), (Action::Read, 1350)]);
        assert_eq!([2, 3].map(|tries| parked([900, 400], tries)), [(Action::Read, 600), (Action::Write, 1350)]);
        assert_eq!(parked([20, 20], 4), (Action::Write, 150));
    }

    #[test]
    fn a_value_gets_another_turn_though_others_keep_turning_up() {
        let entry = (Action::Acquire, Form::Entry(Link::Check), 2000);
        let (candidate, _) = bare_pair([entry, (Action::Write, Form::Plain, 2000)]);
        let tries_until_renewed = |holds| {
            let mut candidate =
                Candidate { tries: 1, untried: Hold::ALWAYS.except(Hold::IF_ZERO), ..candidate.clone() };
            (1..100).find(|_| {
                candidate.count_try(holds);
                candidate.untried == Hold::ALWAYS
            })
        };
        assert_eq!([0, 3].map(tries_until_renewed), [Some(3), Some(12)]);
    }

    #[test]
    fn a_check_is_not_held_again_at_values_that_have_broken_nothing() {
        let entry = (Action::Acquire, Form::Entry(Link::Check), 2000);
        let (candidate, sites) = bare_pair([entry, (Action::Write, Form::Plain, 2000)]);
        let untried = Hold::ALWAYS.except(Hold(0b101));
        for tries in 0..3 {
            let aims = draft(&Candidate { tries, untried, ..candidate.clone() }, &sites).unwrap().aims;
            assert!(matches!(aims[0], Aim::Site { hold, .. } if hold == untried), "{aims:?}");
        }
    }
}
