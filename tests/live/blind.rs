//! Stripped programs, and reports that say what they could not see.

use std::fs;
use std::process::Command;

use crate::support::*;

#[test]
#[ignore = "needs root"]
fn a_report_from_a_stripped_host_is_symbolised_elsewhere() {
    let program = Program::build("sessions.c");
    let whole = program.file("builds");
    fs::create_dir(&whole).unwrap();
    fs::copy(&program.path, whole.join("service-1.0")).unwrap();
    let debug = program.strip();
    let target = program.start();

    let report = target.attach(&["--until", "any", "--duration", PATIENCE]);
    let bare = confirmed(&report);
    assert_eq!((&bare.variable, bare.events[0].stack[0].line), (&None, None));
    assert!(report.coverage.blind.iter().any(|note| note.contains("has no debug information")));

    let file = program.file("report.json");
    fs::write(&file, racewatch_report::json::write(&report)).unwrap();
    let symbolise = ["symbolise", file.to_str().unwrap(), "--format", "json", "--debug-dir", whole.to_str().unwrap()];
    let named = confirmed(&parse(&stdout(&racewatch(symbolise))));
    assert!(is_on_marks(&named, "sessions.c"));
    assert_eq!((named.id, named.variable.as_deref()), (bare.id, Some("session.refcount")));

    let direct =
        confirmed(&target.attach(&["--until", "any", "--duration", PATIENCE, "--debug-dir", debug.to_str().unwrap()]));
    assert_eq!(direct.variable.as_deref(), Some("session.refcount"));
}

#[test]
#[ignore = "needs root"]
fn stripped_go_has_names_and_lines() {
    let program = Program::build_with("race_go_append.go", &["-ldflags=-s -w"]);
    let finding = program.start().first_confirmed();
    assert!(is_on_marks(&finding, "race_go_append.go"), "{finding:#?}");
    assert!(finding.events[0].stack[0].function.as_ref().unwrap().starts_with("main."));
}

#[test]
#[ignore = "needs root"]
fn an_idle_target_is_reported_as_unseen() {
    let sleeper = Started::spawn(Command::new("sleep").arg("300"));
    let coverage = attach(&sleeper.pid(), &["--duration", "200ms"]).coverage;
    assert!(coverage.blind[0].starts_with("Nothing was watched"), "{coverage:?}");
}

#[test]
fn scan_ranks_an_unlocked_update_first() {
    let program = Program::build("sessions.c");
    let path = program.path.to_str().unwrap();
    let listing: serde_json::Value =
        serde_json::from_str(&stdout(&racewatch(["scan", path, "--format", "json"]))).unwrap();
    assert_eq!(listing["candidates"][0]["variable"], "turned_away");
    assert_eq!(listing["candidates"][0]["sites"][0]["function"], "turn_away");
    assert!(stdout(&racewatch(["scan", path, "--top", "1"])).contains("turned_away, the global at 0x"));
}

#[test]
fn a_listing_to_dev_stdout_is_added_to_the_log_that_stdout_leads_to() {
    let program = Program::build("sessions.c");
    let log = program.file("log");
    fs::write(&log, "earlier\n").unwrap();
    let mut scan = Command::new(RACEWATCH);
    scan.arg("scan").arg(&program.path).args(["--output", "/dev/stdout"]);
    succeed(scan.stdout(fs::File::options().append(true).open(&log).unwrap()));
    let text = fs::read_to_string(&log).unwrap();
    assert!(text.starts_with("earlier\n") && text.contains("turned_away"), "{text}");
}
