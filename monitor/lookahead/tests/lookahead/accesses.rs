//! What a run makes of common idioms.

use std::sync::LazyLock;

use racewatch_lookahead::{Known, Lookahead, Place};
use racewatch_model::{Form, Sighting};

use crate::support::Program;

static PROGRAM: LazyLock<Program> = LazyLock::new(|| Program::build("gcc", "-O2", include_str!("idioms.c")));

/// What twenty runs see.
fn sightings(function: &str, arguments: &[u64]) -> Vec<Sighting> {
    let (mut lookahead, snapshot) = (Lookahead::new(3), PROGRAM.entering(function, arguments));
    (0..20).flat_map(|_| lookahead.explore(PROGRAM.view(), &snapshot, Place::Chosen).sightings).collect()
}

fn write_to(variable: &str, function: &str, arguments: &[u64]) -> Sighting {
    let is_it = |it: &Sighting| {
        it.access.writes() && it.bytes.is_some_and(|bytes| bytes.address == PROGRAM.address_of(variable))
    };
    sightings(function, arguments).into_iter().find(is_it).expect(function)
}

fn known(variable: &str, value: u64) -> Known {
    Known { address: PROGRAM.address_of(variable), size: 8, value }
}

#[test]
fn locks_are_seen_even_if_taken_before_the_run() {
    let (inside, outside) = (write_to("counter", "locked", &[]).locks, write_to("other", "locked", &[]).locks);
    assert!(inside.excludes(&inside) && !inside.excludes(&outside));
    assert!(write_to("counter", "leaving", &[]).locks.excludes(&inside));
    assert!(!write_to("other", "leaving", &[]).locks.excludes(&inside));
    let reading = write_to("counter", "read_locked", &[]).locks;
    assert!(!reading.excludes(&reading));
}

#[test]
fn cold_code_gets_a_turn_at_lower_odds() {
    assert!(write_to("counter", "seldom", &[]).odds < 1.0);
    assert_eq!(write_to("counter", "update", &[]).odds, 1.0);
}

#[test]
fn private_memory_is_left_out_and_a_copy_counts_as_its_call() {
    assert_eq!(sightings("private_work", &[]), []);
    let copy = write_to("text", "copy_text", &[0, 40]);
    assert_eq!((copy.access.form, copy.bytes.unwrap().size), (Form::Bulk, 40));
}

/// A breakpoint at the load stands for the store only if both are sure to use one address.
#[test]
fn only_a_sure_update_is_straight() {
    let straight = |variable, function, arguments: &[u64]| {
        write_to(variable, function, arguments).source.map(|source| source.straight)
    };
    assert_eq!(straight("counter", "update", &[]), Some(true));
    assert_eq!(straight("counter", "update_across_call", &[]), Some(false));
    assert_eq!(straight("cells", "copy_cell", &[0, 0]), Some(false));
    assert_eq!(straight("counter", "overwrite", &[5]), None);
}

#[test]
fn a_write_back_is_claimed_only_if_the_thread_is_bound_to_make_it() {
    let writes_back = |function, arguments: &[u64], known| {
        Lookahead::new(1).write_back(PROGRAM.view(), &PROGRAM.entering(function, arguments), known).is_some()
    };
    assert!(writes_back("update", &[], known("counter", 3)));
    assert!(writes_back("update_below_limit", &[], known("counter", 3)));
    assert!(!writes_back("update_below_limit", &[], known("counter", 100)));
    assert!(!writes_back("overwrite", &[5], known("counter", 3)));
    assert!(!writes_back("take_turn", &[4], known("turn", 3)));
    assert!(!writes_back("swap_in", &[], known("turn", 3)));
}

#[test]
fn a_spin_loop_and_a_swap_are_recognised_whatever_the_value_was() {
    let sequel =
        |function| Lookahead::new(1).sequel(PROGRAM.view(), &PROGRAM.entering(function, &[]), Some(known("turn", 1)));
    assert!(!sequel("spin").polls[0].yields && sequel("spin_politely").polls[0].yields);
    assert!(sequel("swap_in").feeds_swap && sequel("swap_in").polls.is_empty());
}

#[test]
fn only_a_fence_between_a_store_and_a_load_makes_a_protocol_and_an_index_validates_nothing() {
    let sequel = |function| Lookahead::new(1).sequel(PROGRAM.view(), &PROGRAM.entering(function, &[]), None);
    assert!(sequel("announce").fenced.contains(&PROGRAM.address_of("counter")));
    assert_eq!(sequel("publish").fenced, []);
    let loads = sequel("copy_newest").loads;
    let is_loaded = |variable| loads.iter().any(|load| load.address == PROGRAM.address_of(variable));
    assert_eq!(["counter", "turn"].map(is_loaded), [true, false]);
}

#[test]
fn a_store_is_late_only_between_a_handover_and_a_wait_and_with_no_lock() {
    for function in ["start_job", "queue_job"] {
        let foresight = Lookahead::new(3).explore(PROGRAM.view(), &PROGRAM.entering(function, &[]), Place::Chosen);
        let fields: Vec<_> = foresight.late_stores.iter().map(|store| store.access.operand.displacement).collect();
        assert_eq!(fields, [8], "{function}");
    }
}

#[test]
fn a_new_thread_rivals_its_parent_only_between_its_start_and_the_join() {
    let foresight = Lookahead::new(3).explore(PROGRAM.view(), &PROGRAM.entering("start_job", &[]), Place::Chosen);
    let facts = |side: racewatch_model::Sighting| (side.access.writes(), side.access.operand.displacement);
    let pairs: Vec<_> = foresight.offspring.unwrap().rivals.into_iter().map(|sides| sides.map(facts)).collect();
    assert_eq!(pairs, [[(true, 8), (false, 8)]]);
}
