//! The report as SARIF 2.1.0, for code scanning and editors. Benign findings are left out.

use std::path::{Component, Path, PathBuf};

use percent_encoding::utf8_percent_encode;
use racewatch_model::report::{Event, Finding, Frame, Kind, Report, Verdict};
use serde_json::{Value, json};

use crate::URI_PATH;
use crate::wording::event::Names;
use crate::wording::finding::{kind_name, kinds, subject, verdict_name};
use crate::wording::stack::own_frame;
use crate::wording::words::{printable, timestamp};

const SCHEMA: &str = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json";

/// Takes the current directory for the root of the repository.
pub fn render(report: &Report) -> String {
    render_under(report, &std::env::current_dir().unwrap_or_default())
}

/// Source files under `root` are named relative to it, which is how code scanning finds them.
pub fn render_under(report: &Report, root: &Path) -> String {
    let sources = Sources { root };
    let findings = report.findings.iter().filter(|finding| finding.verdict != Verdict::Benign);
    let blind = report.coverage.blind.iter().map(|sentence| json!({"level": "warning", "message": message(sentence)}));
    let mut log = json!({
        "$schema": SCHEMA,
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "racewatch", "version": env!("CARGO_PKG_VERSION"), "rules": Kind::ALL.map(rule)}},
            "invocations": [{"executionSuccessful": true, "toolExecutionNotifications": Value::from_iter(blind)}],
            "properties": {"coverage": report.coverage},
        }],
    });
    log["runs"][0]["results"] = findings.map(|finding| sources.result(finding)).collect();
    drop_nulls(&mut log);
    crate::json::write(&log)
}

/// Each kind is a rule, whose id is the kind's name in JSON.
fn rule(kind: Kind) -> Value {
    let (weakness, meaning) = match kind {
        Kind::DataRace => {
            (362, "Two threads access the same bytes with nothing to order them, and one of them writes.")
        }
        Kind::AtomicityViolation => {
            (362, "Another thread's access falls between two accesses that had to be one step.")
        }
        Kind::OrderViolation => (696, "One access must come before another, and nothing makes it do so."),
        Kind::Deadlock => (833, "Threads wait for something that can no longer happen."),
        Kind::LockOrderInversion => (833, "Locks are taken in orders that can form a cycle."),
        Kind::LostWakeup => (662, "A thread sleeps on a condition whose signal it has missed."),
    };
    json!({
        "id": kind,
        "shortDescription": message(kind_name(kind)),
        "fullDescription": message(meaning),
        "help": message(meaning),
        "properties": {"tags": ["concurrency", format!("external/cwe/cwe-{weakness}")]},
    })
}

/// In a message, braces would be placeholders and `[text](target)` would be a link.
fn message(text: &str) -> Value {
    json!({"text": printable(text).replace('{', "{{").replace('}', "}}").replace("](", "] (")})
}

fn explanation(finding: &Finding) -> String {
    let subject = subject(finding).map(|(subject, _)| format!(" on {subject}")).unwrap_or_default();
    let fix = finding.fix.as_ref().map(|fix| format!(" Fix: {fix}")).unwrap_or_default();
    format!("A {} {}{subject}. {}{fix}", verdict_name(finding.verdict), kinds(finding), finding.reason)
}

/// SARIF has no nulls: what is unknown is absent.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

struct Sources<'a> {
    root: &'a Path,
}

impl Sources<'_> {
    fn result(&self, finding: &Finding) -> Value {
        let names = Names::new(finding);
        let tracking = &finding.tracking;
        let placed = finding.events.iter().chain(&finding.related).filter(|event| !event.stack.is_empty());
        let mut locations = placed.enumerate().map(|(id, event)| {
            let mut location = self.event(event, names);
            location["id"] = id.into();
            location
        });
        json!({
            "ruleId": finding.kind,
            "ruleIndex": Kind::ALL.iter().position(|kind| *kind == finding.kind),
            "level": if finding.verdict == Verdict::Confirmed { "error" } else { "warning" },
            "message": message(&explanation(finding)),
            "locations": Value::from_iter(locations.next()),
            "relatedLocations": Value::from_iter(locations),
            "codeFlows": (!finding.events.is_empty()).then(|| json!([{"threadFlows": self.flows(finding, names)}])),
            "partialFingerprints": {"racewatchId/v1": finding.id},
            "occurrenceCount": finding.count.max(1),
            "suppressions": Value::from_iter(tracking.muted.then(|| json!({"kind": "external"}))),
            "provenance": {
                "firstDetectionTimeUtc": tracking.first_seen.map(timestamp),
                "lastDetectionTimeUtc": tracking.last_seen.map(timestamp),
            },
            "properties": {"verdict": finding.verdict, "service": tracking.service, "hosts": tracking.hosts},
        })
    }

    /// One flow for each thread. `executionOrder` interleaves them.
    fn flows(&self, finding: &Finding, names: Names) -> Value {
        let mut events: Vec<_> = finding.events.iter().zip(1..).collect();
        events.sort_by_cached_key(|(event, _)| finding.events.iter().position(|first| first.thread == event.thread));
        let step = |&(event, order): &(&Event, u32)| {
            let frames = event.stack.iter().map(|frame| json!({"location": self.frame(frame), "module": frame.module}));
            json!({
                "executionOrder": order,
                "location": self.event(event, names),
                "stack": {"frames": Value::from_iter(frames)},
            })
        };
        let flow = |events: &[(&Event, u32)]| {
            json!({
                "id": events[0].0.thread.to_string(),
                "message": message(&names.thread(events[0].0)),
                "locations": Value::from_iter(events.iter().map(step)),
            })
        };
        events.chunk_by(|a, b| a.0.thread == b.0.thread).map(flow).collect()
    }

    fn event(&self, event: &Event, names: Names) -> Value {
        let mut location = own_frame(&event.stack).map_or_else(|| json!({}), |frame| self.frame(frame));
        location["message"] = message(&names.sentence(event));
        location
    }

    /// A line of source or, failing that, an address in a module.
    fn frame(&self, frame: &Frame) -> Value {
        let physical = match &frame.file {
            Some(file) => json!({
                "artifactLocation": self.artifact(file),
                "region": frame.line.filter(|&line| line > 0).map(|line| json!({"startLine": line})),
            }),
            None => json!({
                "artifactLocation": self.artifact(&frame.module),
                "address": {"absoluteAddress": frame.address.0, "kind": "instruction"},
            }),
        };
        let logical = frame.function.as_ref().map(|name| json!([{"fullyQualifiedName": name, "kind": "function"}]));
        json!({"physicalLocation": physical, "logicalLocations": logical})
    }

    fn artifact(&self, path: &str) -> Value {
        let path = without_dots(Path::new(path));
        // `/` holds every file and is nobody's repository.
        let path = path.strip_prefix(self.root).ok().filter(|_| self.root.parent().is_some()).unwrap_or(&path);
        let uri = utf8_percent_encode(&path.to_string_lossy(), URI_PATH).to_string();
        if path.is_absolute() {
            json!({"uri": format!("file://{uri}")})
        } else {
            json!({"uri": uri, "uriBaseId": "%SRCROOT%"})
        }
    }
}

/// A build in a folder of its own names its sources as `build/../src/main.c`.
fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => drop(plain.pop()),
            _ => plain.push(component),
        }
    }
    plain
}
