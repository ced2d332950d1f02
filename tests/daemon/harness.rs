//! Runs a daemon on loopback with a state folder of its own, and reads what it serves.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use racewatch_model::report::Finding;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::{Program, RACEWATCH, Started, Target, parse, succeed};

pub const RACY: &str = "race_double_total.c";
pub const CLEAN: &str = "clean_wait_for_shutdown.cpp";
pub const HANGING: &str = "deadlock_trade_items.c";
pub const FIXTURE: &[u8] = include_bytes!("../../monitor/store/tests/fixtures/format-1.db");
/// Tests find their races sooner with more than the default.
pub const GENEROUS: &str = "budget = '5%'\nhost_budget = '20%'\n";

pub fn service(name: &str, program: &Program) -> String {
    format!("[[service]]\nname = '{name}'\nexe = '{}'\n", program.path.display())
}

pub fn absent(name: &str) -> String {
    format!("[[service]]\nname = '{name}'\nexe = '/nonexistent/{name}'\n")
}

pub fn run(program: &Program) -> Target {
    program.start_with(&["2"])
}

pub fn confirmed(kind: &str, service: &str) -> String {
    format!(r#"racewatch_findings{{kind="{kind}",service="{service}",verdict="confirmed"}}"#)
}

pub fn of(metric: &str, service: &str) -> String {
    format!(r#"racewatch_{metric}{{service="{service}"}}"#)
}

/// The status and the body. None if nothing answers.
pub fn request(address: &str, head: &str) -> Option<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(address).ok()?, String::new());
    stream.write_all(format!("{head}\r\nConnection: close\r\n\r\n").as_bytes()).ok()?;
    stream.read_to_string(&mut answer).ok()?;
    Some((answer.split(' ').nth(1)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.into()))
}

/// Writes `cert.pem` and `key.pem`, for 127.0.0.1.
pub fn certify(folder: &Path) {
    let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem \
                -out cert.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    succeed(Command::new("openssl").args(make.split_whitespace()).current_dir(folder));
}

pub fn free_address() -> String {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string()
}

pub fn within_a_minute<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(60) {
        match attempt() {
            None => thread::sleep(Duration::from_millis(20)),
            found => return found,
        }
    }
    None
}

pub struct Daemon {
    pub process: Option<Started>,
    pub folder: TempDir,
    pub address: String,
}

impl Daemon {
    pub fn prepare(config: &str) -> Self {
        let daemon = Self { process: None, folder: tempfile::tempdir().unwrap(), address: String::new() };
        daemon.configure(config);
        daemon
    }

    /// With a store that has a finding in each of the services `shop` and `bank`.
    pub fn with_findings(config: &str) -> Self {
        let daemon = Self::prepare(config);
        fs::create_dir(daemon.file("state")).unwrap();
        fs::write(daemon.file("state/racewatch.db"), FIXTURE).unwrap();
        daemon
    }

    pub fn start(config: &str) -> Self {
        let mut daemon = Self::prepare(config);
        daemon.launch(&[]);
        daemon
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn configure(&self, config: &str) {
        let start = "listen = '127.0.0.1:0'\nstate_dir = 'state'\nscan_interval = '50ms'";
        fs::write(self.file("racewatch.toml"), format!("{start}\n{config}")).unwrap();
    }

    /// Kills the daemon if it runs, and starts it through the command `wrapper`.
    pub fn launch(&mut self, wrapper: &[&str]) {
        self.process = None;
        let mut command = Command::new("env");
        command.args(wrapper).args([RACEWATCH, "daemon", "--config"]).arg(self.file("racewatch.toml"));
        self.process = Some(Started::spawn(command.stderr(File::create(self.file("log")).unwrap())));
        self.await_log(" version=");
        self.address = self.log().split_once("address=").unwrap().1.split(' ').next().unwrap().into();
    }

    pub fn pid(&self) -> String {
        self.process.as_ref().unwrap().pid()
    }

    pub fn reload(&self, config: &str) {
        let reloads = || self.log().matches("reloaded").count() + self.log().matches("configuration stays").count();
        let before = reloads();
        self.configure(config);
        self.process.as_ref().unwrap().signal(Signal::HUP);
        self.until("a reload", || reloads() > before);
    }

    pub fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        process.signal(Signal::TERM);
        assert!(process.0.wait().unwrap().success(), "{}", self.log());
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.file("log")).unwrap()
    }

    pub fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let held = within_a_minute(|| holds().then_some(()));
        assert!(held.is_some(), "never happened: {what}\n{}", self.log());
    }

    pub fn await_log(&self, text: &str) {
        self.until(text, || self.log().contains(text));
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        request(&self.address, &format!("GET {path} HTTP/1.1\r\nHost: {}", self.address)).unwrap()
    }

    pub fn metrics(&self) -> BTreeMap<String, f64> {
        let text = self.get("/metrics").1;
        let samples = text.lines().filter(|line| !line.starts_with('#')).filter_map(|line| line.rsplit_once(' '));
        samples.map(|(series, value)| (series.into(), value.parse().unwrap())).collect()
    }

    pub fn metric(&self, series: &str) -> f64 {
        *self.metrics().get(series).expect(series)
    }

    pub fn await_metric(&self, series: &str, value: f64) {
        self.until(&format!("{series} {value}"), || self.metric(series) == value);
    }

    pub fn findings(&self, arguments: &[&str]) -> String {
        succeed(Command::new(RACEWATCH).arg("findings").args(arguments).arg("--state-dir").arg(self.file("state")))
    }

    pub fn listed(&self) -> Vec<Finding> {
        parse(&self.findings(&["list", "--format", "json"])).findings
    }

    /// The process ids of the workers of one service.
    pub fn workers(&self, service: &str) -> Vec<String> {
        let children =
            Command::new("pgrep").args(["-P", &self.pid(), "-xf", &format!("racewatch worker {service}")]).output();
        String::from_utf8(children.expect("pgrep; run `make deps`").stdout).unwrap().lines().map(Into::into).collect()
    }
}
