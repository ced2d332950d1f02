//! A PostgreSQL server of the test's own, on a socket in its own folder. It refuses to run as root.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::harness::{certify, free_address, within_a_minute};
use crate::support::{Started, succeed};

const NOBODY: u32 = 65534;

pub struct Postgres {
    process: Option<Started>,
    folder: TempDir,
    port: String,
}

impl Postgres {
    /// It also takes TLS, and nothing else, on loopback.
    pub fn start() -> Self {
        let port = free_address().rsplit(':').next().unwrap().into();
        let mut server = Self { process: None, folder: tempfile::tempdir().unwrap(), port };
        let folder = server.folder.path();
        certify(folder);
        fs::write(folder.join("hba"), "local all all trust\nhostssl all all 127.0.0.1/32 trust\n").unwrap();
        if geteuid().is_root() {
            succeed(Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(folder));
        }
        succeed(server.command("initdb").args(["-D", "data", "-U", "hive", "-A", "trust", "--no-sync", "--no-locale"]));
        server.launch();
        server
    }

    fn command(&self, program: &str) -> Command {
        let versions = fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL; run `make deps`");
        let mut programs = versions.flatten().map(|version| version.path().join("bin"));
        let mut command = Command::new(programs.find(|bin| bin.join("initdb").exists()).expect("initdb").join(program));
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.folder.path());
        command
    }

    pub fn launch(&mut self) {
        let (log, folder) = (self.folder.path().join("log"), self.folder.path().display());
        let mut command = self.command("postgres");
        command.args(["-D", "data", "-h", "127.0.0.1", "-p", &self.port, "-k", &folder.to_string(), "--ssl=on"]);
        command.args(["--ssl_cert_file=../cert.pem", "--ssl_key_file=../key.pem", &format!("--hba_file={folder}/hba")]);
        // A crash of the server alone loses nothing that the kernel has.
        command.arg("--fsync=off");
        self.process = Some(Started::spawn(command.stderr(File::create(&log).unwrap())));
        let said = || fs::read_to_string(&log).unwrap();
        assert!(within_a_minute(|| said().find("ready to accept connections")).is_some(), "{}", said());
    }

    /// With no checkpoint and no farewell.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.signal(Signal::QUIT);
            process.0.wait().unwrap();
        }
    }

    pub fn url(&self) -> String {
        let socket = self.folder.path().display().to_string().replace('/', "%2F");
        format!("postgres://hive:unneeded@{socket}:{}/postgres", self.port)
    }

    /// With the file of its certificate.
    pub fn tls_url(&self) -> (String, PathBuf) {
        (
            format!("postgresql://hive:unneeded@127.0.0.1:{}/postgres", self.port),
            Path::join(self.folder.path(), "cert.pem"),
        )
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}
