//! Deadlocks, lock-order inversions and lost wake-ups.

use racewatch_model::report::{Action, Event, Finding, Kind, ObjectKind, Verdict};
use rustix::process::Signal;

use crate::support::*;

fn waits(finding: &Finding) -> usize {
    finding.events.iter().filter(|event| event.action == Action::Wait).count()
}

#[test]
#[ignore = "needs root"]
fn a_hang_older_than_the_attach_is_explained_among_thousands_of_threads() {
    let program = Program::build("crowd.c");
    let mut target = program.start_with(&["2000"]);
    target.process.signal(Signal::USR1);
    assert_eq!(target.line(), "crossed");
    let finding = watch_for(&target.pid(), &["--until", "deadlock"], |it| it.stuck.iter().any(|it| it.threads == 1000));
    assert_eq!((finding.kind, finding.verdict, finding.stuck.len()), (Kind::Deadlock, Verdict::Confirmed, 1));
    let [took, waits, other_took, other_waits] = &finding.events[..] else { panic!("{finding:#?}") };
    assert_eq!((&took.object, &other_took.object), (&other_waits.object, &waits.object));
    assert_eq!((&waits.blocked_by[..], &other_waits.blocked_by[..]), (&[other_took.thread][..], &[took.thread][..]));
    let mut names = [took, other_took].map(|event| event.object.as_ref().unwrap().name.as_str());
    names.sort_unstable();
    assert_eq!(names, ["north", "south"]);
    let callers =
        |event: &Event| event.stack.iter().rev().take(3).map(|frame| frame.function.clone()).collect::<Vec<_>>();
    assert_eq!((callers(took), took.stack.len()), (callers(waits), 3));
    assert_eq!(took.stack[0].source.as_deref(), Some("pthread_mutex_lock(first);"));
}

#[test]
#[ignore = "needs root"]
fn deadlocks_are_confirmed_as_they_form_over_every_kind_of_lock() {
    let expected = [
        ("deadlock_junction_of_four.cpp", 4),
        ("deadlock_mutex_types.c", 3),
        ("deadlock_shared_mutexes.cpp", 2),
        ("deadlock_join_under_lock.cpp", 2),
        ("deadlock_cancelled_owner.c", 1),
        ("deadlock_read_twice.c", 2),
        ("deadlock_upgrade.c", 1),
        ("deadlock_rust_rwlock.rs", 2),
        ("deadlock_rust_match_guard.rs", 1),
        ("deadlock_join_holding_results.rs", 2),
    ];
    for (name, threads) in expected {
        let program = Program::build(name);
        if name.contains("_rust_") {
            program.strip();
        }
        let finding = program.start().first_confirmed();
        assert_eq!((finding.kind, waits(&finding)), (Kind::Deadlock, threads), "{name}: {finding:#?}");
    }
}

#[test]
#[ignore = "needs root"]
fn joins_and_robust_mutexes_are_known_by_the_c_librarys_inner_names_too() {
    for (name, flags, threads) in [
        ("deadlock_join_under_lock.cpp", &["-static"][..], 2),
        ("deadlock_mutex_types.c", &["-DROBUST"], 3),
        ("deadlock_mutex_types.c", &["-DROBUST", "-static"], 3),
    ] {
        let finding = Program::build_with(name, flags).start().first_confirmed();
        assert_eq!((finding.kind, waits(&finding)), (Kind::Deadlock, threads), "{name} {flags:?}: {finding:#?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_wait_on_a_condition_under_another_lock_is_suspected() {
    let program = Program::build("deadlock_nested_monitor.c");
    let finding = watch_for(&program.start().pid(), &[], |it| it.kind == Kind::Deadlock);
    let kinds: Vec<_> = finding.events.iter().filter_map(|event| Some(event.object.as_ref()?.kind)).collect();
    assert!(finding.verdict == Verdict::Suspected && kinds.contains(&ObjectKind::Condition), "{finding:#?}");
}

#[test]
#[ignore = "needs root"]
fn a_long_critical_section_a_timed_wait_an_idle_pool_and_a_stopped_process_are_no_hangs() {
    let names = [
        "clean_long_backup.c",
        "clean_timed_back_off.cpp",
        "clean_wait_for_shutdown.cpp",
        "crowd.c",
        "clean_distant_gate.cpp",
    ];
    let watch = |name: &str| {
        let program = Program::build(name);
        let target = program.start_with(&["8"]);
        if name == "clean_distant_gate.cpp" {
            target.process.signal(Signal::STOP);
        }
        assert_eq!(
            target.attach(&["--duration", "3s"]).findings.iter().find(|it| it.verdict != Verdict::Benign),
            None,
            "{name}"
        );
    };
    std::thread::scope(|scope| names.into_iter().for_each(|name| _ = scope.spawn(move || watch(name))));
}

#[test]
#[ignore = "needs root"]
fn an_inversion_is_predicted_unless_a_gate_clears_it() {
    let program = Program::build("lockorder_three_stages.c");
    let is_inversion = |it: &Finding| matches!(it.kind, Kind::LockOrderInversion | Kind::Deadlock);
    // A long stall of the machine can turn it into the deadlock that it predicts.
    let finding = watch_for(&program.start().pid(), &[], is_inversion);
    assert_eq!(finding.events.len(), 6, "{finding:#?}");

    let gated = Program::build("clean_distant_gate.cpp");
    assert!(!gated.start().attach(&["--budget", "20%", "--duration", "1s"]).findings.iter().any(is_inversion));
}

#[test]
#[ignore = "needs root"]
fn a_wait_whose_predicate_has_come_true_is_a_lost_wakeup() {
    let program = Program::build("wakeup_flag_outside_lock.cpp");
    let finding = watch_for(&program.start().pid(), &[], |it| it.kind == Kind::LostWakeup);
    assert_eq!((finding.verdict, finding.variable.as_deref()), (Verdict::Suspected, Some("Handover.changed")));
}
