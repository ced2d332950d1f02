mod common;

use proptest::prelude::*;
use racewatch_model::report::Tracking;
use racewatch_report::json::{self, Error};

#[test]
fn the_fixed_names_are_written() {
    let value: serde_json::Value = serde_json::from_str(&json::write(&common::sample())).unwrap();
    assert_eq!(value["coverage"]["watches"], 1840);
    assert_eq!(value["findings"][0]["kind"], "data-race");
    assert_eq!(value["findings"][0]["events"][0]["stack"][0]["address"], "0x1a2b");
    assert_eq!(value["findings"][1].get("variable"), Some(&serde_json::Value::Null));
}

#[test]
fn a_report_of_the_first_release_opens() {
    let text = include_str!("fixtures/report.json");
    for field in ["object", "holding", "blocked_by", "related", "fix", "stuck", "also_data_race"] {
        assert!(!text.contains(&format!("\"{field}\"")), "the fixture must stay without `{field}`");
    }
    assert_eq!(json::read(text).unwrap().findings[0].fix, None);
}

#[test]
fn locks_and_fixes_read_back() {
    assert_eq!(json::read(&json::write(&common::kinds())), Ok(common::kinds()));
}

#[test]
fn tracking_stands_beside_the_other_fields_and_only_when_set() {
    let mut report = common::sample();
    report.findings[0].tracking = Tracking {
        service: Some("cache".to_owned()),
        hosts: Some(12),
        aliases: Default::default(),
        builds: Default::default(),
        first_seen: Some(1_700_000_000),
        last_seen: Some(1_700_090_000),
        muted: true,
    };
    let text = json::write(&report);
    let value: serde_json::Value = serde_json::from_str(&text).unwrap();
    let fields = |index: usize| {
        ["service", "hosts", "first_seen", "last_seen", "muted"].map(|name| value["findings"][index].get(name))
    };
    assert_eq!(serde_json::json!(fields(0)), serde_json::json!(["cache", 12, 1_700_000_000, 1_700_090_000, true]));
    assert_eq!(fields(1), [None; 5]);
    assert_eq!(json::read(&text), Ok(report));
}

#[test]
fn a_bom_and_crlf_change_nothing() {
    let text = format!("\u{feff}{}", json::write(&common::sample()).replace('\n', " \r\n"));
    assert_eq!(json::read(&text), Ok(common::sample()));
}

#[test]
fn each_fault_is_named() {
    assert_eq!(json::read(" \n"), Err(Error::Empty));
    assert_eq!(json::read("{\n\"schema\": 1,"), Err(Error::Truncated { line: 2 }));
    assert_eq!(json::read(r#"{"findings": {}, "schema": 2}"#), Err(Error::NewerSchema { found: 2 }));
    let message = |text| json::read(text).unwrap_err().to_string();
    assert!(message(r#"{"schema": 1, "coverage": {}}"#).contains("missing field `findings` at line 1"));
    assert!(message("confirmed data race").contains("`--format json"));
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn what_is_written_reads_back(name in "(?s).*", count: u64, cost in 0.0..100.0) {
        let mut report = common::sample();
        (report.findings[0].variable, report.findings[0].count) = (Some(name), count);
        report.coverage.cost_percent = cost;
        prop_assert_eq!(json::read(&json::write(&report)), Ok(report));
    }
}

#[test]
fn what_could_drive_a_terminal_is_escaped_and_reads_back() {
    let name = "é\u{9b}2J\u{202e}\u{7f}\u{1b}";
    let text = json::write(&name);
    assert_eq!(text, "\"é\\u009b2J\\u202e\\u007f\\u001b\"\n");
    assert_eq!(serde_json::from_str::<String>(&text).unwrap(), name);
}
