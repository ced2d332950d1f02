//! From racewatch's own findings to programs that no longer fail.

use std::fs;
use std::process::Command;

use racewatch_model::report::{Kind, Report};

use super::rig::Running;
use crate::support::{PATIENCE, Program, RACEWATCH, Target, eventually, racewatch, stderr, stdout, watch_for};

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

#[test]
#[ignore = "needs root"]
fn a_guard_is_extended_to_an_access_that_its_report_did_not_have() {
    let program = Program::build("bonus.c");
    let (report, path) =
        (program.start().attach(&["--until", "any", "--duration", PATIENCE]), program.file("report.json"));
    let text = racewatch_report::json::write(&report);
    assert!(text.contains("\"deposit\"") && !text.contains("\"add_bonus\""), "{text}");
    fs::write(&path, text).unwrap();

    let mut command = Command::new(RACEWATCH);
    command
        .args(["run", "--output", "/dev/null", "--guard"])
        .arg(path)
        .arg("--")
        .arg(&program.path)
        .args(["60", "bonus"]);
    let running = Running::new(Target::start(&mut command));
    eventually("the guard is extended", || running.succeed("list", &[]).contains("add_bonus"));
}

#[test]
#[ignore = "needs root"]
fn a_suspected_inversion_is_guarded_when_it_is_chosen() {
    let program = Program::build("lockorder_logger_and_pool.cpp");
    let finding = watch_for(&program.start().pid(), &[], |it| it.kind == Kind::LockOrderInversion);
    let (id, path, target) = (finding.id.clone(), program.file("report.json"), program.start());
    let report = Report { schema: 1, targets: Vec::new(), coverage: Default::default(), findings: vec![finding] };
    fs::write(&path, racewatch_report::json::write(&report)).unwrap();
    let added = racewatch(["guard", "add", &target.pid(), "--from", path.to_str().unwrap(), "--finding", &id]);
    assert!(added.status.success(), "{}", stderr(&added));
    eventually("threads pass the guard", || {
        !stdout(&racewatch(["guard", "list", &target.pid()])).contains("passes 0,")
    });
    assert_eq!(target.failures(), 0);
}
