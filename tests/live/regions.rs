//! Atomicity and order violations, and races that never collide.

use racewatch_model::report::Action::{Read, Write};
use racewatch_model::report::{Kind, Verdict};

use crate::support::*;

#[test]
#[ignore = "needs root"]
fn a_lost_update_with_no_data_race_is_confirmed_with_its_three_accesses_and_a_fix() {
    for (name, fix) in [
        ("atomicity_meter_total.cpp", "one critical section"),
        ("atomicity_rwlock_tally.rs", "one critical section"),
        ("atomicity_atomic_assignment.cpp", "fetch_add"),
    ] {
        let program = Program::build(name);
        let finding = watch_for(&program.start().pid(), &["--until", "atomicity-violation"], |it| {
            it.verdict == Verdict::Confirmed
        });
        assert_eq!((finding.kind, finding.also_data_race), (Kind::AtomicityViolation, false), "{name}");
        assert_eq!(finding.events.iter().map(|event| event.action).collect::<Vec<_>>(), [Read, Write, Write]);
        assert!(finding.events[0].thread == finding.events[2].thread && is_on_marks(&finding, name), "{finding:#?}");
        assert!(
            finding.fix.as_ref().is_some_and(|text| text.contains(fix) && text.contains(name)),
            "{:?}",
            finding.fix
        );
    }
}

#[test]
#[ignore = "needs root"]
fn the_other_patterns_are_suspected_where_every_access_is_locked() {
    for (name, actions) in [
        ("atomicity_width_read_twice.c", [Read, Write, Read]),
        ("atomicity_last_insert_id.c", [Write, Write, Read]),
        ("atomicity_route_replace.cpp", [Write, Read, Write]),
    ] {
        let program = Program::build(name);
        let finding =
            watch_for(&program.start().pid(), &[], |it| it.events.iter().map(|event| event.action).eq(actions));
        assert_eq!((finding.kind, finding.verdict), (Kind::AtomicityViolation, Verdict::Suspected), "{name}");
        assert!(is_on_marks(&finding, name), "{finding:#?}");
    }
}

#[test]
#[ignore = "needs root"]
fn retries_rechecks_and_claims_never_page() {
    let names = [
        "clean_dirty_flag.c",
        "clean_claimed_update.c",
        "clean_outer_exclusion.cpp",
        "clean_read_once.c",
        "clean_optimistic_price.c",
    ];
    for name in names {
        let program = Program::build(name);
        let report = program.start().attach(&["--budget", "20%", "--duration", "1s"]);
        assert!(report.findings.iter().all(|finding| finding.verdict != Verdict::Confirmed), "{report:#?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_use_before_initialisation_is_named_and_still_counts_as_a_race() {
    let (name, program) =
        ("order_registered_in_constructor.cpp", Program::build("order_registered_in_constructor.cpp"));
    let finding = watch_for(&program.start().pid(), &["--until", "data-race"], |it| it.kind == Kind::OrderViolation);
    assert!(finding.is_a(Kind::DataRace) && is_on_marks(&finding, name), "{finding:#?}");
}

#[test]
#[ignore = "needs root"]
fn a_race_among_very_many_objects_is_reported_without_a_collision() {
    let program = Program::build("race_many_objects.c");
    let finding = watch_for(&program.start().pid(), &[], |it| it.verdict != Verdict::Benign);
    assert_eq!(finding.variable.as_deref(), Some("vehicle.odometer_km"));
}

#[test]
#[ignore = "needs root"]
fn a_use_before_initialisation_is_found_though_the_new_thread_waits_for_its_parents_cpu() {
    let name = "order_id_after_start.c";
    let program = Program::build(name);
    let finding =
        watch_for(&program.start_on_one_cpu().pid(), &["--until", "any"], |it| it.kind == Kind::OrderViolation);
    assert!(is_on_marks(&finding, name), "{finding:#?}");
}

#[test]
#[ignore = "needs root"]
fn a_teardown_that_comes_long_after_a_new_threads_read_is_found() {
    let name = "order_closed_before_flush.c";
    let program = Program::build(name);
    let finding = watch_for(&program.start().pid(), &["--until", "any"], |it| it.kind == Kind::OrderViolation);
    assert!(is_on_marks(&finding, name), "{finding:#?}");
}

/// On one CPU every hold that is met is a parked one, and each write here is followed at once by what orders it.
#[test]
#[ignore = "needs root"]
fn a_parked_thread_that_has_run_on_collides_with_nothing() {
    let program = Program::build("clean_ping_pong.c");
    let target = program.start_on_one_cpu();
    let report = target.attach(&["--budget", "30%", "--duration", "2s", "--focus", "shuttle"]);
    assert!(report.coverage.holds > 10 && report.findings.is_empty(), "{report:#?}");
    assert_eq!(target.failures(), 0);
}

#[test]
#[ignore = "needs root"]
fn a_check_is_broken_by_the_write_that_makes_it_false_and_by_no_other() {
    let (name, program) = ("atomicity_last_ticket.c", Program::build("atomicity_last_ticket.c"));
    let target = program.start();
    for _ in 0..4 {
        let finding = watch_for(&target.pid(), &[], |it| it.kind == Kind::AtomicityViolation);
        assert!(is_on_marks(&finding, name), "{finding:#?}");
    }
}
