//! `guard_hazards.cpp`, and reports about it that are written from its labels.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::{Command, Output};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Program, RACEWATCH, Target, eventually, racewatch, stderr, stdout, succeed};

pub struct Hazards {
    pub program: Program,
    symbols: String,
    build_id: String,
}

impl Hazards {
    pub fn build(flags: &[&str]) -> Self {
        let program = Program::build_with("guard_hazards.cpp", flags);
        let notes = succeed(Command::new("readelf").arg("-n").arg(&program.path));
        let build_id = notes.split_once("Build ID: ").unwrap().1.split_whitespace().next().unwrap().to_owned();
        Self { symbols: succeed(Command::new("nm").arg(&program.path)), build_id, program }
    }

    pub fn address(&self, label: &str) -> u64 {
        let line = self.symbols.lines().find(|line| line.ends_with(&format!(" t {label}"))).expect(label);
        u64::from_str_radix(&line[..16], 16).unwrap()
    }

    pub fn event(&self, thread: u32, action: &str, label: &str) -> Value {
        let address = format!("{:#x}", self.address(label));
        let frame =
            json!({"module": self.program.path, "build_id": self.build_id, "address": address, "function": label});
        json!({"thread": thread, "action": action, "size": 8, "stack": [frame]})
    }

    pub fn violation(&self, id: &str, [first, remote, last]: [&str; 3]) -> Value {
        json!({
            "id": id, "kind": "atomicity-violation", "verdict": "confirmed", "reason": "", "count": 1, "first_seen_ms": 0,
            "events": [self.event(1, "read", first), self.event(2, "write", remote), self.event(1, "write", last)],
        })
    }

    pub fn lost_deposit(&self) -> Value {
        self.violation("deposit", ["first", "last", "last"])
    }

    pub fn around_lock(&self) -> Value {
        self.violation("around", ["before_lock", "locked", "after_lock"])
    }

    pub fn report(&self, name: &str, findings: &[Value]) -> String {
        let path = self.program.file(name);
        fs::write(&path, json!({"schema": 1, "coverage": {}, "findings": findings}).to_string()).unwrap();
        path.to_str().unwrap().to_owned()
    }

    pub fn start(&self, mode: &str) -> Running {
        Running::new(self.program.start_with(&[mode]))
    }

    pub fn start_guarded(&self, mode: &str, finding: Value) -> Running {
        let report = self.report("start.json", &[finding]);
        let arguments = ["run", "--budget", "0%", "--output", "/dev/null", "--guard", &report, "--"];
        Running::new(Target::start(Command::new(RACEWATCH).args(arguments).arg(&self.program.path).args(["300", mode])))
    }
}

pub struct Running {
    target: Target,
    pub pid: String,
}

#[derive(Debug, Default, PartialEq)]
pub struct Counts {
    pub interruptions: i64,
    pub lost: i64,
    pub failures: i64,
}

impl Running {
    pub fn new(mut target: Target) -> Self {
        Self { pid: target.line(), target }
    }

    pub fn guard(&self, verb: &str, arguments: &[&str]) -> Output {
        racewatch(["guard", verb, &self.pid].iter().chain(arguments))
    }

    pub fn succeed(&self, verb: &str, arguments: &[&str]) -> String {
        let output = self.guard(verb, arguments);
        assert!(output.status.success(), "guard {verb}: {}", stderr(&output));
        stdout(&output)
    }

    pub fn list(&self) -> Vec<Value> {
        serde_json::from_str(&self.succeed("list", &["--format", "json"])).unwrap()
    }

    /// The first guard, once one of its counters has come to `least`.
    pub fn after(&self, counter: &str, least: u64) -> Value {
        eventually(counter, || self.list()[0][counter].as_u64() >= Some(least));
        self.list().remove(0)
    }

    /// The address and the bytes of each executable mapping that belongs to a file, or to none.
    pub fn code(&self, of_files: bool) -> Vec<(u64, Vec<u8>)> {
        let memory = File::open(format!("/proc/{}/mem", self.pid)).unwrap();
        let maps = fs::read_to_string(format!("/proc/{}/maps", self.pid)).unwrap();
        let lines = maps.lines().filter(|line| line.contains(" r-xp ") && !line.contains('['));
        let read = |line: &str| {
            let mut ends = line.split(['-', ' ']).map(|digits| u64::from_str_radix(digits, 16).unwrap());
            let (start, end) = (ends.next().unwrap(), ends.next().unwrap());
            let mut bytes = vec![0; (end - start) as usize];
            memory.read_exact_at(&mut bytes, start).unwrap();
            (start, bytes)
        };
        lines.filter(|line| line.contains('/') == of_files).map(read).collect()
    }

    pub fn finish(mut self) -> Counts {
        self.target.process.signal(Signal::TERM);
        let line = self.target.line();
        assert!(self.target.process.0.wait().unwrap().success(), "the target crashed");
        let mut numbers = line.split(' ').map(|field| field.split_once('=').unwrap().1.parse().unwrap());
        let mut next = || numbers.next().unwrap();
        Counts { interruptions: next(), lost: next(), failures: next() }
    }
}

/// Under `racewatch run` the fixture is a grandchild, which killing racewatch would leave running.
impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.target.process.0.try_wait(), Ok(None)) {
            let pid = rustix::process::Pid::from_raw(self.pid.parse().unwrap()).unwrap();
            let _ = rustix::process::kill_process(pid, Signal::KILL);
        }
    }
}
