//! Builds and starts targets, and runs racewatch on them.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Output, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use racewatch_model::report::{Finding, Report, Verdict};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const RACEWATCH: &str = env!("CARGO_BIN_EXE_racewatch");
/// How long a test waits for something that usually takes a fraction of a second.
pub const PATIENCE: &str = "90s";

pub fn source(name: &str) -> PathBuf {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests").canonicalize().unwrap();
    ["live/fixtures", "programs"]
        .iter()
        .map(|folder| tests.join(folder).join(name))
        .find(|path| path.exists())
        .expect(name)
}

pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}; run `make deps`"));
    assert!(output.status.success(), "{command:?}: {}", stderr(&output));
    stdout(&output)
}

pub struct Program {
    pub folder: TempDir,
    pub path: PathBuf,
}

impl Program {
    pub fn build(name: &str) -> Self {
        Self::build_with(name, &[])
    }

    pub fn build_with(name: &str, flags: &[&str]) -> Self {
        let compiler = match name.rsplit('.').next().unwrap() {
            "c" => "gcc -O2 -g -pthread",
            "cpp" => "g++ -std=c++17 -O2 -g -pthread",
            "rs" => "rustc -O -g --edition 2021",
            _ => "go build",
        };
        Self::build_by(compiler, name, flags)
    }

    pub fn build_by(compiler: &str, name: &str, flags: &[&str]) -> Self {
        let (folder, source) = (tempfile::tempdir().unwrap(), source(name));
        let path = folder.path().join("service");
        let mut words = compiler.split(' ');
        let mut command = Command::new(words.next().unwrap());
        succeed(
            command
                .args(words)
                .args(flags)
                .arg("-o")
                .arg(&path)
                .arg(source)
                .env("GOCACHE", folder.path().join("cache")),
        );
        Self { folder, path }
    }

    /// Strips the program, and returns the folder into which its debug file has gone.
    pub fn strip(&self) -> PathBuf {
        let debug = self.file("debug");
        fs::create_dir(&debug).unwrap();
        succeed(Command::new("objcopy").arg("--only-keep-debug").arg(&self.path).arg(debug.join("service.debug")));
        succeed(Command::new("strip").arg(&self.path));
        debug
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn start(&self) -> Target {
        self.start_with(&[])
    }

    pub fn start_on_one_cpu(&self) -> Target {
        let cpu = rustix::thread::sched_getcpu().to_string();
        Target::start(Command::new("taskset").args(["--cpu-list", &cpu]).arg(&self.path).arg("300"))
    }

    pub fn start_with(&self, arguments: &[&str]) -> Target {
        Target::start(Command::new(&self.path).arg("300").args(arguments))
    }
}

/// A process that is killed when the test ends.
pub struct Started(pub Child);

impl Started {
    pub fn spawn(command: &mut Command) -> Self {
        Self(command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}; run `make deps`")))
    }

    pub fn pid(&self) -> String {
        self.0.id().to_string()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// A program that has printed `ready`.
pub struct Target {
    pub process: Started,
    stdout: BufReader<ChildStdout>,
}

impl Target {
    pub fn start(command: &mut Command) -> Self {
        let mut process = Started::spawn(command.stdout(Stdio::piped()));
        let mut target = Self { stdout: BufReader::new(process.0.stdout.take().unwrap()), process };
        assert_eq!(target.line(), "ready");
        target
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.read_line(&mut line).unwrap();
        line.trim_end().to_owned()
    }

    pub fn pid(&self) -> String {
        self.process.pid()
    }

    pub fn attach(&self, arguments: &[&str]) -> Report {
        attach(&self.pid(), arguments)
    }

    pub fn first_confirmed(&self) -> Finding {
        confirmed(&self.attach(&["--until", "any", "--duration", PATIENCE]))
    }

    /// Ends it in good order, and returns how many failures it has counted.
    pub fn failures(mut self) -> u64 {
        self.process.signal(Signal::TERM);
        let mut rest = String::new();
        self.stdout.read_to_string(&mut rest).unwrap();
        assert!(self.process.0.wait().unwrap().success());
        rest.trim().rsplit_once("failures=").unwrap().1.parse().unwrap()
    }
}

pub fn racewatch<S: AsRef<OsStr>>(arguments: impl IntoIterator<Item = S>) -> Output {
    Command::new(RACEWATCH).args(arguments).env_remove("DEBUGINFOD_URLS").output().unwrap()
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into_owned()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into_owned()
}

pub fn parse(json: &str) -> Report {
    racewatch_report::json::read(json).unwrap_or_else(|error| panic!("{error}: {json}"))
}

/// Also checks that the exit status agrees with the report.
pub fn attach(pid: &str, arguments: &[&str]) -> Report {
    let output = racewatch(["attach", pid, "--format", "json"].iter().chain(arguments));
    assert!(matches!(output.status.code(), Some(0 | 66)), "{}", stderr(&output));
    let report = parse(&stdout(&output));
    assert_eq!(
        output.status.code() == Some(66),
        report.findings.iter().any(|finding| finding.verdict == Verdict::Confirmed)
    );
    report
}

pub fn confirmed(report: &Report) -> Finding {
    let finding = report.findings.iter().find(|finding| finding.verdict == Verdict::Confirmed);
    finding.unwrap_or_else(|| panic!("nothing confirmed: {report:#?}")).clone()
}

/// For findings that `--until` cannot wait for: watches in short spells, with a large budget, until one is wanted.
pub fn watch_for(pid: &str, arguments: &[&str], wanted: impl Fn(&Finding) -> bool) -> Finding {
    let spells = ["1s", "3s", "6s", "15s", "30s", "60s"].into_iter();
    let mut findings =
        spells.flat_map(|spell| attach(pid, &[&["--budget", "10%", "--duration", spell], arguments].concat()).findings);
    findings.find(wanted).expect("no such finding")
}

/// Whether both threads of a finding stand on lines of `name` that are marked as the bug.
pub fn is_on_marks(finding: &Finding, name: &str) -> bool {
    let text = fs::read_to_string(source(name)).unwrap();
    let is_marked = |line: u32| text.lines().nth(line as usize - 1).is_some_and(|line| line.contains("BUG"));
    let is_ours = |file: &String| file.ends_with(name);
    finding.events[0].thread != finding.events[1].thread
        && finding.events.iter().all(|event| {
            event
                .stack
                .iter()
                .any(|frame| frame.file.as_ref().is_some_and(is_ours) && frame.line.is_some_and(is_marked))
        })
}

pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(20), "never happened: {what}");
        thread::sleep(Duration::from_millis(5));
    }
}

/// A field of `/proc/PID/status`, without its unit.
pub fn status(pid: &str, field: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?;
    Some(value.split_whitespace().next()?.to_owned())
}

/// The numbers that follow `field` in what the kernel says of a process's descriptors.
pub fn descriptor_facts(pid: &str, field: &str) -> Vec<u32> {
    let infos =
        fs::read_dir(format!("/proc/{pid}/fdinfo")).unwrap().flatten().flat_map(|fd| fs::read_to_string(fd.path()));
    infos.filter_map(|info| info.lines().find_map(|line| line.strip_prefix(field)?.trim().parse().ok())).collect()
}

/// Starts racewatch in the background, and waits until it has begun to watch.
pub fn start_watching(pid: &str, arguments: &[&str]) -> Started {
    let monitor = Started::spawn(Command::new(RACEWATCH).args(["attach", pid]).args(arguments).stdout(Stdio::piped()));
    let names = || {
        fs::read_dir(format!("/proc/{}/task", monitor.pid())).unwrap().flatten().map(|task| task.path().join("comm"))
    };
    eventually("racewatch starts", || {
        names().any(|name| fs::read_to_string(name).is_ok_and(|name| name == "explain\n"))
    });
    monitor
}
