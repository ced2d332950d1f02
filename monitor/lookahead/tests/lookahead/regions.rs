//! Regions and locks, as both compilers make them.

use std::sync::LazyLock;

use racewatch_lookahead::{Intrusion, Known, Lookahead, Place};
use racewatch_model::{FileAddr, Link, ModuleId, Shape, Site, Tid};

use crate::support::Program;

static PROGRAMS: LazyLock<[Program; 2]> =
    LazyLock::new(|| ["gcc", "clang"].map(|compiler| Program::build(compiler, "-O2", include_str!("regions.c"))));

fn links(program: &Program, function: &str) -> Vec<Link> {
    let (mut lookahead, snapshot) = (Lookahead::new(5), program.entering(function, &[7, 8]));
    let sightings = (0..200).flat_map(|_| lookahead.explore(program.view(), &snapshot, Place::Chosen).sightings);
    let mut links: Vec<_> = sightings.filter_map(|sighting| sighting.access.entry()).collect();
    links.sort_unstable();
    links.dedup();
    links
}

/// What becomes of `function` if `x` is `before` as it starts, and another thread stores `after`.
fn breach(program: &Program, function: &str, before: u64, after: u64) -> Option<Shape> {
    breach_by("set", program, function, before, after)
}

fn breach_by(writer: &str, program: &Program, function: &str, before: u64, after: u64) -> Option<Shape> {
    let (mut lookahead, address) = (Lookahead::new(1), program.address_of("x"));
    let (ours, theirs) = (program.entering(function, &[7, 8]), program.entering(writer, &[after]));
    let mut accesses = lookahead.explore(program.view(), &theirs, Place::Chosen).sightings.into_iter();
    let store = accesses.find(|it| it.access.writes() && it.bytes.is_some_and(|bytes| bytes.address == address));
    let intrusion = Intrusion {
        site: store.unwrap().access.site,
        address,
        snapshot: &theirs,
        wrote: Some(after),
        is_first: true,
        at_entry: true,
    };
    let known = Known { address, size: 8, value: before };
    lookahead.breach(program.view(), &ours, known, intrusion).map(|breach| breach.shape)
}

#[test]
fn each_kind_of_region_gets_an_entry() {
    let expected = [
        ("split_update", Link::Update),
        ("split_under_spinlock", Link::Update),
        ("check_then_act", Link::Check),
        ("atomic_check_then_act", Link::Check),
        ("read_back", Link::ReadBack),
        ("read_twice", Link::Reread),
        ("passing_value", Link::Passing),
        ("two_halves", Link::Companions),
        ("two_getters", Link::Pairing),
        ("drop_then_test", Link::Outcome),
        ("draw_number", Link::Outcome),
    ];
    for program in PROGRAMS.iter() {
        for (function, link) in expected {
            assert_eq!(links(program, function), [link], "{function}");
        }
    }
}

#[test]
fn a_thread_that_would_notice_has_no_region() {
    for program in PROGRAMS.iter() {
        for function in [
            "two_updates",
            "checks_again",
            "checks_version",
            "checks_mark",
            "claims_first",
            "swaps",
            "two_counters",
            "still_owns",
            "pops_and_pushes",
            "goes_round",
        ] {
            assert_eq!(breach(program, function, 1, 0), None, "{function}");
            assert!(!links(program, function).contains(&Link::Update), "{function}");
        }
    }
}

#[test]
fn a_split_update_is_broken_by_any_write_but_a_check_only_by_one_that_falsifies_it() {
    for program in PROGRAMS.iter() {
        let update = breach(program, "split_update", 3, 4).unwrap();
        assert_eq!((update.link, update.is_split, update.is_sure), (Link::Update, true, true));
        assert_eq!(breach(program, "check_then_act", 1, 0).map(|shape| shape.link), Some(Link::Check));
        assert_eq!(breach(program, "check_then_act", 2, 1), None);
        assert_eq!(breach(program, "check_then_act", 0, 1), None);
        assert_eq!(breach(program, "read_back", 1, 2).map(|shape| shape.link), Some(Link::ReadBack));
        assert_eq!(breach(program, "read_back", 1, 7), None);
        assert_eq!(breach(program, "drop_then_test", 2, 1).map(|shape| shape.link), Some(Link::Outcome));
        assert_eq!(breach(program, "arrive_and_wait", 3, 4), None);
    }
}

#[test]
fn the_end_of_a_read_under_a_sequence_lock_is_no_check() {
    for program in PROGRAMS.iter() {
        assert!(!links(program, "reads_then_publishes").contains(&Link::Check));
    }
}

#[test]
fn a_check_is_broken_even_if_its_other_outcome_calls_the_same_setter() {
    for program in PROGRAMS.iter() {
        assert_eq!(breach(program, "either_way", 1, 0).map(|shape| shape.link), Some(Link::Check));
        assert_eq!(breach(program, "either_way", 2, 1), None);
    }
}

#[test]
fn two_reads_are_a_pair_only_if_they_are_combined_and_a_writer_changes_both_at_once() {
    for program in PROGRAMS.iter() {
        assert_eq!(breach_by("set_both", program, "two_getters", 1, 2).map(|shape| shape.link), Some(Link::Pairing));
        assert_eq!(breach_by("set", program, "two_getters", 1, 2), None);
        assert_eq!(breach_by("set_both", program, "shows_both", 1, 2), None);
    }
}

#[test]
fn an_update_is_followed_through_a_lookup() {
    for program in PROGRAMS.iter() {
        for function in ["update_by_name", "update_by_key", "update_by_shared_key"] {
            let update = breach(program, function, 3, 4).expect(function);
            assert_eq!((update.link, update.is_split), (Link::Update, true));
        }
    }
}

/// A key and an owner are both compared with a variable, but only a key lets two threads through alike.
#[test]
fn an_update_behind_a_comparison_is_sure_once_a_second_thread_has_got_past_it() {
    for program in PROGRAMS.iter() {
        let (mut lookahead, address) = (Lookahead::new(1), program.address_of("x"));
        let mut is_sure = |tid, site| {
            let mut snapshot = program.entering("update_by_key", &[7]);
            snapshot.thread.tid = Tid(tid);
            let intrusion =
                Intrusion { site, address, snapshot: &snapshot, wrote: Some(4), is_first: true, at_entry: true };
            let breach = lookahead.breach(program.view(), &snapshot, Known { address, size: 8, value: 3 }, intrusion);
            breach.map(|breach| (breach.shape.is_sure, breach.last.access.site)).unwrap()
        };
        let (_, store) = is_sure(1, Site { module: ModuleId(0), address: FileAddr(0) });
        assert_eq!([1, 1, 2].map(|tid| is_sure(tid, store).0), [false, false, true]);
    }
}

#[test]
fn an_update_of_another_key_counts_once_two_threads_have_stored_to_that() {
    for program in PROGRAMS.iter() {
        let (mut lookahead, ours) = (Lookahead::new(1), program.entering("split_update", &[]));
        let mut accesses =
            lookahead.explore(program.view(), &program.entering("set", &[1]), Place::Chosen).sightings.into_iter();
        let store = accesses.find(|it| it.access.writes()).unwrap().access.site;
        let mut breach = |address, site, tid| {
            let mut theirs = ours.clone();
            theirs.thread.tid = Tid(tid);
            let intrusion =
                Intrusion { site, address, snapshot: &theirs, wrote: Some(4), is_first: true, at_entry: true };
            lookahead.breach(program.view(), &ours, Known { address, size: 8, value: 3 }, intrusion)
        };
        let own_store = breach(program.address_of("x"), store, 2).unwrap().last.access.site;
        let shapes = [2, 2, 3].map(|tid| breach(program.address_of("y"), own_store, tid).map(|it| it.shape));
        assert_eq!(shapes.map(|it| it.map(|it| (it.is_elsewhere, it.is_sure))), [None, None, Some((true, false))]);
    }
}

#[test]
fn an_update_by_the_thread_whose_turn_it_is_proves_nothing() {
    for program in PROGRAMS.iter() {
        assert_eq!(breach(program, "takes_turns", 3, 4).map(|shape| shape.is_sure), Some(false));
        assert_eq!(breach(program, "owns_in_two_states", 3, 4), None);
    }
}

/// Another thread that comes by while this one has yet to take the outer lock is not known to be let in afterwards.
#[test]
fn a_hold_outside_a_lock_that_spans_the_region_proves_nothing() {
    PROGRAMS.iter().for_each(|program| assert_eq!(breach(program, "under_outer_lock", 3, 4), None));
}

#[test]
fn only_a_lock_that_blocks_makes_a_nesting() {
    for program in PROGRAMS.iter() {
        let nestings = |function| Lookahead::new(1).nestings(program.view(), &program.entering(function, &[]));
        let locks: Vec<_> = nestings("nests").iter().map(|nesting| nesting.locks.map(|lock| lock.address)).collect();
        assert_eq!(locks, [["outer", "lock"].map(|name| program.address_of(name))]);
        assert_eq!(nestings("tries"), []);
    }
}

#[test]
fn a_thread_holds_what_it_will_release_without_taking_it() {
    for program in PROGRAMS.iter() {
        let held = |function| {
            let held = Lookahead::new(1).held(program.view(), &program.entering(function, &[]));
            held.iter().map(|holding| (holding.lock, holding.is_sure)).collect::<Vec<_>>()
        };
        assert_eq!(held("leaves"), [(program.address_of("outer"), true)]);
        assert_eq!(held("nests"), []);
        assert_eq!(held("stores_zero"), []);
    }
}
