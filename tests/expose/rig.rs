//! Runs racewatch in a program's own folder.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;

use crate::support::{Program, RACEWATCH, stderr};

pub const SCHEDULE: &str = "failure.schedule";

pub fn shot(name: &str, flags: &[&str]) -> Program {
    Program::build_with(&format!("../expose/programs/{name}"), flags)
}

pub fn fixture(name: &str, flags: &[&str]) -> Program {
    Program::build_with(&format!("../expose/fixtures/{name}"), flags)
}

pub fn racewatch(program: &Program) -> Command {
    let mut command = Command::new(RACEWATCH);
    command.current_dir(program.folder.path()).env("RUST_BACKTRACE", "0");
    command
}

pub struct Exposed {
    pub output: Output,
    pub report: Value,
}

impl Exposed {
    pub fn failure(&self) -> &Value {
        &self.report["expose"]["failure"]
    }

    #[track_caller]
    pub fn exits_with(self, status: i32) -> Self {
        assert_eq!(self.output.status.code(), Some(status), "{}\n{:#}", stderr(&self.output), self.report["expose"]);
        self
    }
}

/// `arguments` end with the command.
pub fn expose(program: &Program, arguments: &[&str]) -> Exposed {
    let fixed = ["expose", "--seed=1", "--format=json", "--output=report.json", "--schedule", SCHEDULE];
    let output = racewatch(program).args(fixed).args(arguments).output().unwrap();
    let text = fs::read_to_string(program.file("report.json")).unwrap_or_else(|_| panic!("{}", stderr(&output)));
    racewatch_report::json::read(&text).expect("it is the usual report too");
    Exposed { output, report: serde_json::from_str(&text).unwrap() }
}

/// The runs are many more than it takes, so that a busy machine does no harm.
#[track_caller]
pub fn provoke(program: &Program) -> Exposed {
    expose(program, &["--runs=200", "--", "./service"]).exits_with(66)
}

pub fn replay(program: &Program, arguments: &[&str]) -> Output {
    racewatch(program).args(["replay", SCHEDULE]).args(arguments).output().unwrap()
}
