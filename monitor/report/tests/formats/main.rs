//! The web page and SARIF, judged by a real browser and the real schema.

mod browser;
#[path = "../common/mod.rs"]
mod common;
mod html;
mod sarif;

use std::io::{ErrorKind, Write};
use std::process::{Command, Output};

use racewatch_model::report::{Report, Tracking};

/// Every shape of finding, the first as the hive would give it.
fn everything() -> Report {
    let mut report = common::sample();
    report.findings.extend(common::kinds().findings);
    report.findings[0].tracking = Tracking {
        service: Some("cache".to_owned()),
        hosts: Some(12),
        aliases: Default::default(),
        builds: Default::default(),
        first_seen: Some(1_700_000_000),
        last_seen: Some(1_700_090_000),
        muted: false,
    };
    report
}

/// `report` with `prefix` before every string that a target or an operator can choose.
fn prefixed(report: &Report, prefix: &str) -> Report {
    let mut json = racewatch_report::json::write(report);
    let quoted = serde_json::to_string(prefix).unwrap();
    let fields = "id reason fix variable service name thread_name via module function file source executable";
    for field in fields.split(' ') {
        json = json.replace(&format!("\"{field}\": \""), &format!("\"{field}\": {}", &quoted[..quoted.len() - 1]));
    }
    let mut report = racewatch_report::json::read(&json).unwrap();
    report.coverage.blind.push(prefix.to_owned());
    report
}

/// None if the program is not installed, which is said past the harness's capture.
fn run(command: &mut Command) -> Option<Output> {
    match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let _ = writeln!(std::io::stderr(), "SKIPPED: {} is not installed", command.get_program().display());
            None
        }
        output => Some(output.unwrap()),
    }
}

#[test]
fn text_shows_what_is_tracked() {
    let mut finding = everything().findings.remove(0);
    finding.tracking.muted = true;
    assert_eq!(
        racewatch_report::text::finding(&finding, Default::default()).lines().nth(1).unwrap(),
        "  id 7f3a91c2, service cache, seen 12 times on 12 hosts, first 2023-11-14 22:13 UTC, \
         last 2023-11-15 23:13 UTC, muted"
    );
}
