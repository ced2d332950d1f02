//! Runs a hive on loopback, and plays its hosts and its operator.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Command, Output};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use racewatch_daemon::fleet::wire::{self, Answer, Dispatch, Presence, Tally};
use racewatch_daemon::fleet::{Client, Endpoint, Token};
use racewatch_model::report::{Finding, Verdict};
use racewatch_store::{Build, Key, Sighting, Summary};
use serde_json::json;
use tempfile::TempDir;

use crate::harness::{request, within_a_minute};
use crate::support::{RACEWATCH, Started, parse, racewatch, stderr, stdout};

pub const HOST_TOKEN: &str = "the-token-of-all-hosts";
pub const OPERATOR_TOKEN: &str = "the-token-of-operators";
pub static FIRST_SEEN: LazyLock<u64> = LazyLock::new(|| racewatch_daemon::unix_time() - 1000);

pub struct Hive {
    pub process: Option<Started>,
    pub folder: TempDir,
    pub address: String,
    pub arguments: Vec<String>,
}

impl Hive {
    /// Its token files are as editors leave them.
    pub fn prepare(database: &str) -> Self {
        let arguments = ["--database", database, "--host-token-file", "hosts", "--operator-token-file", "operators"];
        let (folder, arguments) = (tempfile::tempdir().unwrap(), arguments.map(String::from).into());
        let hive = Self { process: None, folder, address: "127.0.0.1:0".into(), arguments };
        fs::write(hive.file("hosts"), format!("\u{feff}{HOST_TOKEN} \r\n\r\nthe-next-token-of-hosts\r\n")).unwrap();
        fs::write(hive.file("operators"), format!("\n\t{OPERATOR_TOKEN}")).unwrap();
        hive
    }

    pub fn start(database: &str) -> Self {
        let mut hive = Self::prepare(database);
        hive.launch();
        hive
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn path(&self, name: &str) -> String {
        self.file(name).display().to_string()
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(RACEWATCH);
        command.args(["hive", "serve", "--listen", &self.address]).args(&self.arguments);
        command.current_dir(self.folder.path()).env_remove("DEBUGINFOD_URLS");
        command
    }

    /// Kills the hive if it runs, and starts it at the same address.
    pub fn launch(&mut self) {
        self.process = None;
        self.process = Some(Started::spawn(self.command().stderr(File::create(self.file("log")).unwrap())));
        self.until("it listens", || self.log().contains(" version="));
        self.address = self.log().split_once("address=").unwrap().1.split(' ').next().unwrap().into();
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.file("log")).unwrap()
    }

    pub fn until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        assert!(within_a_minute(|| holds().then_some(())).is_some(), "never happened: {what}\n{}", self.log());
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// For a daemon's configuration.
    pub fn table(&self, host: &str) -> String {
        let (url, token) = (self.url(), self.path("hosts"));
        format!("[hive]\nurl = '{url}'\ntoken_file = '{token}'\nhost = '{host}'\ninterval = '300ms'\n")
    }

    pub fn send(&self, dispatch: &Dispatch) -> Result<Answer, String> {
        send(&self.url(), dispatch)
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        request(&self.address, &format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {OPERATOR_TOKEN}")).unwrap()
    }

    pub fn operate(&self, words: &[&str]) -> Output {
        racewatch([words, &["--hive", &self.url(), "--token-file", &self.path("operators")]].concat())
    }

    pub fn findings(&self, words: &[&str]) -> String {
        let output = self.operate(&[&["findings"], words].concat());
        assert!(output.status.success(), "{}\n{}", stderr(&output), self.log());
        stdout(&output)
    }

    pub fn listed(&self) -> Vec<Finding> {
        parse(&self.findings(&["list", "--format", "json"])).findings
    }

    /// The id, the hosts and the count of each current finding.
    pub fn totals(&self) -> Vec<(String, u64, u64)> {
        let mut totals: Vec<_> =
            self.listed().into_iter().map(|it| (it.id, it.tracking.hosts.unwrap(), it.count)).collect();
        totals.sort();
        totals
    }
}

pub fn send(url: &str, dispatch: &Dispatch) -> Result<Answer, String> {
    let mut endpoint = Endpoint::new(url).unwrap();
    endpoint.token = Token::parse(HOST_TOKEN).unwrap().pop();
    Client::new(endpoint, 1 << 30).put(wire::REPORTS, dispatch).map_err(|error| error.to_string())
}

/// From a host that watches one build of the service `shop`. Each has a later stamp than the one before.
pub fn dispatch(host: &str, build: &str, findings: Vec<Tally>) -> Dispatch {
    static STAMP: AtomicU64 = AtomicU64::new(1);
    let builds = [Build::new("/bin/shop", build.into())].into();
    let services = vec![Presence { name: "shop".into(), builds, is_watching: true, ..Presence::default() }];
    Dispatch {
        host: host.into(),
        stamp: STAMP.fetch_add(1, Relaxed),
        interval: 60,
        services,
        findings,
        ..Dispatch::default()
    }
}

pub fn tally(id: &str, verdict: Verdict, build: &str, count: u64) -> Tally {
    let frame = json!({"module": "/bin/shop", "address": "0x10", "function": "sell", "file": "shop.c", "line": 7});
    let event = json!({"thread": 1, "action": "write", "stack": [frame]});
    let finding = json!({
        "id": id, "kind": "data-race", "verdict": verdict, "reason": "Seen.", "count": count, "first_seen_ms": 0,
        "variable": "stock", "events": [event, event],
    });
    let (finding, builds) = (serde_json::from_value(finding).unwrap(), [Build::new("/bin/shop", build.into())].into());
    let sighting = Sighting { finding, builds, time: *FIRST_SEEN, is_withdrawal: false };
    Tally {
        key: Key { service: "shop".into(), id: id.into() },
        summary: Summary::of(&sighting),
        evidence: Some(sighting.finding),
    }
}
