//! Rare bugs fail, and the report says why.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::rig::{SCHEDULE, expose, fixture, provoke, shot};
use crate::support::{Program, source, stdout, succeed};

fn lies_on_a_mark(finding: &Value) -> bool {
    let frames = finding["events"].as_array().unwrap().iter().flat_map(|event| event["stack"].as_array().unwrap());
    frames.filter_map(|frame| frame["source"].as_str()).any(|line| line.contains("BUG"))
}

#[test]
fn each_kind_of_bug_fails_and_is_named() {
    for (name, flags, failure, kind) in [
        ("ticket_counter.c", &["-static"][..], "exit", "data-race"),
        ("overdraft.c", &["-no-pie"], "crash", "atomicity-violation"),
        ("late_settings.c", &[], "crash", "order-violation"),
        ("drained_queue.c", &[], "crash", "order-violation"),
        ("unseen/round_table.c", &[], "deadlock", "deadlock"),
        ("unseen/swap_partners.rs", &[], "deadlock", "deadlock"),
        ("unseen/forked_tally.c", &[], "exit", "atomicity-violation"),
        ("last_parcel.cpp", &["-O0"], "crash", "atomicity-violation"),
    ] {
        let exposed = provoke(&shot(name, flags));
        let finding = &exposed.report["findings"][0];
        assert_eq!(exposed.failure()["kind"], failure, "{name}");
        assert_eq!([&finding["kind"], &finding["verdict"]], [kind, "confirmed"], "{name}");
        assert!(lies_on_a_mark(finding), "{name}: {finding:#}");
    }
}

#[test]
fn a_split_critical_section_is_named_by_its_data_and_not_by_its_lock() {
    let program = shot("overdraft.c", &[]);
    (0..6).for_each(|_| assert_eq!(provoke(&program).report["findings"][0]["variable"], "balance"));
}

#[test]
fn goroutines_are_told_apart() {
    assert_eq!(provoke(&shot("page_views.go", &[])).report["findings"][0]["variable"], "main.site.views");
}

#[test]
fn a_lost_wakeup_is_a_hang() {
    let exposed = provoke(&shot("missed_bell.c", &[]));
    assert_eq!([&exposed.failure()["kind"], &exposed.report["findings"][0]["kind"]], ["hang", "lost-wakeup"]);
}

#[test]
fn a_join_under_a_lock_is_a_deadlock() {
    let exposed = expose(&Program::build("deadlock_join_under_lock.cpp"), &["--shrink=0s", "--", "./service", "90"]);
    let events = exposed.report["findings"][0]["events"].as_array().unwrap();
    assert_eq!(exposed.failure()["kind"], "deadlock");
    assert!(events.iter().any(|event| event["object"]["kind"] == "thread"), "{events:#?}");
}

#[test]
fn random_priorities_find_a_bug_with_no_candidate() {
    let exposed = provoke(&shot("shared_tokeniser.c", &[]));
    assert_eq!(exposed.report["expose"]["interleavings"]["access_orders"]["possible"], 0);
    assert!(exposed.failure()["delays"].as_array().unwrap().len() <= 3, "{:#}", exposed.failure());
}

#[test]
fn a_race_is_classed_by_both_orders_and_ranked() {
    let exposed = provoke(&shot("late_settings.c", &[]));
    let (race, best) = (&exposed.report["expose"]["races"][0], &exposed.report["expose"]["patterns"][0]);
    assert_eq!([&race["consequence"], &race["consequence_reversed"]], ["crash", "none-seen"]);
    assert_eq!([&race["actions"], &best["actions"]], [&json!(["read", "write"]); 2]);
    assert_eq!(best["score"], 1.0);
    assert_eq!(exposed.failure()["signal"], 11);
}

#[test]
fn a_library_that_is_loaded_late_changes_the_output_and_fails_a_check() {
    let host = fixture("plugin.c", &[]);
    let library = ["-O2", "-g", "-shared", "-fPIC", "-DLIBRARY", "-o"];
    succeed(Command::new("gcc").args(library).arg(host.file("plugin.so")).arg(source("../expose/fixtures/plugin.c")));
    let command = ["--", "sh", "-c", "true; ./service ./plugin.so; true"];

    let exposed = expose(&host, &[&["--runs=8"], &command[..]].concat()).exits_with(66);
    assert_eq!(stdout(&exposed.output).lines().count(), 8);
    assert!(exposed.failure().is_null() && !host.file(SCHEDULE).exists());
    assert_eq!(exposed.report["findings"][0]["variable"], "calls");
    assert_eq!(exposed.report["expose"]["races"][0]["consequence"], "different-output");

    let checked = expose(&host, &[&["--runs=50", "--check=grep -qx 2 count"], &command[..]].concat()).exits_with(66);
    assert_eq!(checked.failure()["kind"], "check");
}

#[test]
fn a_report_aims_the_very_first_run() {
    for name in ["late_settings.c", "two_ledgers.c"] {
        let program = shot(name, &[]);
        provoke(&program);
        fs::rename(program.file("report.json"), program.file("known.json")).unwrap();
        let mut known: Value = serde_json::from_slice(&fs::read(program.file("known.json")).unwrap()).unwrap();
        known["findings"].as_array_mut().unwrap().truncate(1);
        fs::write(program.file("known.json"), known.to_string()).unwrap();
        let exposed = expose(&program, &["--from=known.json", "--shrink=0s", "--", "./service"]).exits_with(66);
        assert_eq!(exposed.failure()["run"], 1, "{name}");
    }
}

#[test]
fn one_run_of_a_service_learns_and_provokes() {
    let exposed = expose(&Program::build("race_double_total.c"), &["--", "./service", "3"]).exits_with(66);
    let failures: u64 = stdout(&exposed.output).rsplit('=').next().unwrap().trim().parse().unwrap();
    let holds = exposed.report["findings"][0]["count"].as_u64().unwrap();
    assert!(holds >= 10 && failures >= 10, "{holds} forced, {failures} failures");

    let exposed = expose(&Program::build("lockorder_logger_and_pool.cpp"), &["--shrink=0s", "--", "./service", "90"]);
    assert_eq!(exposed.exits_with(66).failure()["kind"], "deadlock");
}
