//! From racewatch's own findings to programs that no longer fail.

use std::fs;
use std::process::Command;

use racewatch_model::report::Report;

use crate::support::{PATIENCE, Program, RACEWATCH, racewatch, stdout};

fn assert_cured(program: &Program, report: &Report) {
    let path = program.file("report.json");
    fs::write(&path, racewatch_report::json::write(report)).unwrap();
    for threads in ["2", "8"] {
        let mut command = Command::new(RACEWATCH);
        command.args(["run", "--output", "/dev/null", "--guard"]).arg(&path).arg(&program.path).args(["0.7", threads]);
        let output = stdout(&command.output().unwrap());
        assert!(output.ends_with(" failures=0\n"), "{output}");
    }
}

#[test]
#[ignore = "needs root"]
fn prevent_guards_a_finding_as_it_is_found() {
    let program = Program::build("atomicity_copy_edit_store.rs");
    let target = program.start();
    let report =
        target.attach(&["--prevent", "--budget", "10%", "--until", "atomicity-violation", "--duration", PATIENCE]);
    let listed = stdout(&racewatch(["guard", "list", &target.pid()]));
    assert!(listed.contains(&report.findings[0].id) && listed.contains("; active"), "{listed}");
    assert!(target.failures() > 0);
    assert_cured(&program, &report);
}

#[test]
#[ignore = "needs root"]
fn a_program_that_deadlocks_finishes_under_its_guard() {
    let program = Program::build("deadlock_trade_items.c");
    let report = program.start().attach(&["--until", "deadlock", "--duration", PATIENCE]);
    assert_cured(&program, &report);
}
