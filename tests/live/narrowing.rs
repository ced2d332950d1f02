//! `--focus` and `--suppressions`.

use std::fs;

use racewatch_model::report::Verdict;

use crate::support::*;

#[test]
#[ignore = "needs root"]
fn the_focus_gets_the_whole_budget() {
    let program = Program::build("sessions.c");
    let target = program.start_with(&["two-bugs"]);
    let text = fs::read_to_string(source("sessions.c")).unwrap();
    let line = text.lines().position(|line| line.contains("turned_away++")).unwrap() + 1;
    let log = program.file("tsan.log");
    let frame = format!("    #0 turn_away /build/sessions.c:{line} (service+0x1234)");
    fs::write(&log, format!(
        "WARNING: ThreadSanitizer: data race (pid=1)\n  Write of size 8 at 0x1000 by thread T1:\n{frame}\n\n  Previous write of size 8 at 0x1000 by thread T2:\n{frame}\n\n"
    )).unwrap();

    let queries = ["turned_away", "turn_away", &format!("sessions.c:{line}"), log.to_str().unwrap()];
    let wanted = queries.into_iter().map(|query| (query, "turned_away"));
    for (query, variable) in wanted.chain([("session.refcount", "session.refcount"), ("retain", "session.refcount")]) {
        let report = target.attach(&["--focus", query, "--until", "any", "--duration", PATIENCE]);
        assert!(!report.findings.is_empty(), "{query}");
        assert!(
            report.findings.iter().all(|finding| finding.variable.as_deref() == Some(variable)),
            "{query}: {report:#?}"
        );
    }
    let output = racewatch(["attach", &target.pid(), "--focus", "no_such_thing"]);
    assert_eq!(output.status.code(), Some(1));
    assert!(stderr(&output).contains("--focus no_such_thing matches no variable"));
}

#[test]
#[ignore = "needs root"]
fn a_suppressed_race_neither_shows_nor_ends_the_watching() {
    let program = Program::build("sessions.c");
    let file = program.file("tsan.supp");
    fs::write(&file, "# known\r\n\r\nrace:^retain$ \r\n").unwrap();
    let arguments = ["--suppressions", file.to_str().unwrap(), "--until", "any", "--duration"];
    let report = program.start_with(&["two-bugs"]).attach(&[&arguments[..], &[PATIENCE]].concat());
    assert_eq!(confirmed(&report).variable.as_deref(), Some("turned_away"));

    let target = program.start();
    let mut reports = ["1s", "10s", "60s"].into_iter().map(|spell| target.attach(&[&arguments[..], &[spell]].concat()));
    let report = reports.find(|report| report.coverage.suppressed > 0).unwrap();
    assert!(report.findings.iter().all(|finding| finding.verdict == Verdict::Benign));
}
