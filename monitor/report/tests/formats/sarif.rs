use std::path::Path;
use std::process::Command;

use racewatch_model::report::Report;
use racewatch_report::sarif;
use serde_json::{Value, json};

use crate::{common, everything, prefixed, run};

fn results(report: &Report, root: &str) -> Value {
    let log: Value = serde_json::from_str(&sarif::render_under(report, Path::new(root))).unwrap();
    log["runs"][0]["results"].clone()
}

#[test]
fn the_schema_accepts_every_shape_of_finding() {
    let mut odd = prefixed(&everything(), "a b%#{0}\n");
    odd.findings[0].tracking.muted = true;
    odd.findings[0].events[0].stack[0].line = Some(0);
    odd.findings[0].events[1].stack.clear();
    odd.findings[2].events.clear();
    let empty = Report { findings: Vec::new(), ..common::kinds() };

    let folder = tempfile::tempdir().unwrap();
    let mut command = Command::new("jsonschema");
    for (name, report) in [("plain", everything()), ("odd", odd), ("empty", empty)] {
        std::fs::write(folder.path().join(name), sarif::render(&report)).unwrap();
        command.arg("--instance").arg(folder.path().join(name));
    }
    let Some(output) = run(command.arg("tests/fixtures/sarif/schema.json")) else { return };
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn a_result_has_its_rule_level_place_and_fingerprint() {
    let results = results(&everything(), "/");
    let levels: Vec<_> = results.as_array().unwrap().iter().map(|result| result["level"].as_str().unwrap()).collect();
    assert_eq!(levels, [["error"; 6].as_slice(), &["warning"; 2]].concat());
    let race = &results[0];
    assert_eq!(
        (&race["ruleId"], &race["partialFingerprints"]),
        (&json!("data-race"), &json!({"racewatchId/v1": "7f3a91c2"}))
    );
    assert_eq!(
        race["locations"][0]["physicalLocation"],
        json!({"artifactLocation": {"uri": "src/stock.c", "uriBaseId": "%SRCROOT%"}, "region": {"startLine": 88}})
    );
    assert_eq!(race["relatedLocations"][0]["physicalLocation"]["address"]["absoluteAddress"], 0x77);
    assert_eq!(race["provenance"]["firstDetectionTimeUtc"], "2023-11-14T22:13:20Z");
}

#[test]
fn thread_flows_interleave_as_the_events_did() {
    let results = results(&common::kinds(), "/");
    let orders = |flow: &Value| {
        let steps = flow["locations"].as_array().unwrap().iter();
        json!([flow["id"], Value::from_iter(steps.map(|step| step["executionOrder"].clone()))])
    };
    let flows: Value = results[0]["codeFlows"][0]["threadFlows"].as_array().unwrap().iter().map(orders).collect();
    assert_eq!(flows, json!([["11", [1, 3]], ["12", [2]]]));
}

#[test]
fn paths_are_relative_to_the_repository_and_encoded() {
    for (file, root, uri) in [
        ("/repo/build/../src/a b.c", "/repo", "src/a%20b.c"),
        ("./src/é#.c", "/repo", "src/%C3%A9%23.c"),
        ("/repository/a.c", "/repo", "file:///repository/a.c"),
        ("/repo/a.c", "/", "file:///repo/a.c"),
    ] {
        let mut report = common::sample();
        report.findings[0].events[0].stack[0].file = Some(file.to_owned());
        assert_eq!(results(&report, root)[0]["locations"][0]["physicalLocation"]["artifactLocation"]["uri"], uri);
    }
}

#[test]
fn a_muted_finding_is_suppressed_and_a_name_is_no_link() {
    let mut report = common::sample();
    report.findings[0].tracking.muted = true;
    report.findings[0].variable = Some("[a](b){0}".to_owned());
    let result = &results(&report, "/")[0];
    assert_eq!(result["suppressions"], json!([{"kind": "external"}]));
    assert!(result["message"]["text"].as_str().unwrap().starts_with("A confirmed data race on [a] (b){{0}}. "));
}
