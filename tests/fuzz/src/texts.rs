//! The files that users hand to racewatch.

use std::fs;
use std::path::Path;

use racewatch_daemon::config::Config;
use racewatch_expose::Schedule;
use racewatch_model::report::Report;
use racewatch_report::suppressions::Suppressions;
use racewatch_report::{html, json, sarif, text, tsan};

use crate::{Parser, Specimen, in_checkout};

pub const KINDS: &str = include_str!("../../../monitor/report/tests/fixtures/kinds.json");
const SUPPRESSIONS: &str = "# known\nrace:^conn*.state$\nrace_top:retain\ndeadlock:*.c\ncalled_from_lib:libc.so\n";
const TSAN_LOG: &str = "WARNING: ThreadSanitizer: data race (pid=7)
  Write of size 8 at 0x55 by thread T2:
    #0 Cart::add(int) /src/shop.cpp:7:12 (shop+0x12c5)

  Previous read of size 8 at 0x55 by thread T1:
    #0 total <null> (shop+0x13aa) (BuildId: 5f)

  Location is global 'items' of size 8 at 0x55 (shop+0x4050)
";

pub const PARSERS: [Parser; 5] = [
    Parser {
        name: "report",
        specimens: || vec![Specimen::whole(KINDS), file("monitor/report/tests/fixtures/report.json")],
        feed: |bytes| json::read(&lossy(bytes)).inspect(show).is_ok(),
        is_text: true,
    },
    Parser { name: "suppressions", specimens: || vec![Specimen::whole(SUPPRESSIONS)], feed: suppress, is_text: true },
    Parser {
        name: "tsan",
        specimens: || vec![Specimen::whole(TSAN_LOG)],
        feed: |bytes| tsan::parse(&lossy(bytes)).is_ok(),
        is_text: true,
    },
    Parser {
        name: "schedule",
        specimens: || vec![file("tests/expose/fixtures/format-1.schedule")],
        feed: |bytes| Schedule::parse(&lossy(bytes)).is_ok_and(|schedule| schedule.to_json().is_ok()),
        is_text: true,
    },
    Parser {
        name: "config",
        specimens: || {
            vec![file("deploy/racewatch.toml"), Specimen::whole("[[service]]\nname = 'a'\nunit = 'b*'\nbudget = '1%'")]
        },
        feed: |bytes| Config::parse(&lossy(bytes), Path::new("/"), |_| Ok(SUPPRESSIONS.into())).is_ok(),
        is_text: true,
    },
];

fn file(path: &str) -> Specimen {
    Specimen::whole(&fs::read_to_string(in_checkout(path)).unwrap())
}

fn lossy(bytes: Vec<u8>) -> String {
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Also checks that no text of the report gets to act in a terminal or a page.
pub fn show(report: &Report) {
    let plain = text::report(report, text::Style { colour: false, benign: true });
    assert!(!plain.contains(|c: char| c.is_control() && c != '\n'), "{plain:?}");
    assert!(!html::render(&html::Page { title: "", report, history: &[] }).contains("<script"));
    sarif::render(report);
}

fn suppress(bytes: Vec<u8>) -> bool {
    thread_local!(static REPORT: Report = json::read(KINDS).unwrap());
    let Ok(rules) = Suppressions::parse(&lossy(bytes)) else { return false };
    REPORT.with(|report| report.findings.iter().for_each(|finding| _ = rules.matches(finding)));
    true
}
