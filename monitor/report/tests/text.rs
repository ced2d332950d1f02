mod common;

use proptest::prelude::*;
use racewatch_model::report::Report;
use racewatch_report::text::{self, Style};

const PLAIN: Style = Style { colour: false, benign: false };

#[test]
fn a_report_reads_as_designed() {
    assert_eq!(text::report(&common::sample(), PLAIN), include_str!("fixtures/report.txt"));
}

fn findings(report: &Report, style: Style) -> String {
    report.findings.iter().map(|finding| text::finding(finding, style)).collect()
}

#[test]
fn timelines_and_cycles_read_as_designed() {
    assert_eq!(findings(&common::kinds(), PLAIN), include_str!("fixtures/kinds.txt"));
    let coloured = findings(&common::kinds(), Style { colour: true, ..PLAIN });
    assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), include_str!("fixtures/kinds.txt"));
}

#[test]
fn any_event_or_stack_may_be_missing() {
    for whole in common::kinds().findings {
        for index in 0..whole.events.len() {
            let mut finding = whole.clone();
            finding.events[index].stack.clear();
            assert!(text::finding(&finding, PLAIN).contains("no stack was captured"));
            finding.events.remove(index);
            assert!(text::finding(&finding, PLAIN).contains(&finding.reason));
        }
    }
}

#[test]
fn names_of_locks_and_threads_stay_text() {
    let mut json = racewatch_report::json::write(&common::kinds());
    for field in ["name", "thread_name", "fix", "function", "source"] {
        json = json.replace(&format!("\"{field}\": \""), &format!("\"{field}\": \"\\u001b\\n"));
    }
    let shown = findings(&racewatch_report::json::read(&json).unwrap(), PLAIN);
    assert!(shown.contains(r"\u{1b}\nindex_lock") && !shown.contains('\x1b'));
    assert_eq!(shown.lines().count(), include_str!("fixtures/kinds.txt").lines().count());
}

#[test]
fn a_lock_with_no_name_gets_no_second_noun() {
    let mut finding = common::kinds().findings.remove(0);
    finding.events[0].holding[0].name = "a lock".to_owned();
    assert!(text::finding(&finding, PLAIN).contains("by thread 11 \"till\", holding a lock\n"));
}

#[test]
fn colour_adds_only_escape_codes() {
    let coloured = text::report(&common::sample(), Style { colour: true, ..PLAIN });
    assert!(coloured.contains("\x1b[31mconfirmed data race\x1b[0m"));
    assert_eq!(anstream::adapter::strip_str(&coloured).to_string(), include_str!("fixtures/report.txt"));
}

#[test]
fn benign_findings_show_on_request_and_processes_when_they_differ() {
    let shown = text::report(&common::sample(), Style { benign: true, ..PLAIN });
    assert!(shown.contains("benign data race on shared memory\n  id 0b11, seen 1 time, first after 2.5 s\n"));
    assert!(shown.contains("  read by thread 4801 of process 4800\n    no stack was captured\n"));
    assert!(shown.contains("1 benign, 2 suppressed"));
}

#[test]
fn finding_nothing_is_not_called_clean() {
    let mut report = common::sample();
    report.findings.clear();
    assert!(text::summary(&report, PLAIN).contains("Sampling found nothing to report, which is not proof of absence"));
    report.coverage.watches = 0;
    assert!(text::summary(&report, PLAIN).contains("Nothing was watched"));
}

#[test]
fn progress_is_one_short_line() {
    let line = text::progress(&common::sample().coverage, 1, 2);
    assert_eq!(line, "30 s  1,840 watches  cost 0.80%  1 confirmed, 2 suspected");
}

#[test]
fn control_and_bidi_characters_are_escaped() {
    assert_eq!(text::printable("größe\x1b[2J\n\u{9b}\u{202e}\u{2066}'"), r"größe\u{1b}[2J\n\u{9b}\u{202e}\u{2066}'");
}

proptest! {
    #![proptest_config(common::seeded())]

    #[test]
    fn no_field_can_drive_the_terminal_or_forge_a_line(noise in "(?s).{0,200}", count: u64, cost: f64) {
        let hostile = format!("x\x1b\n\u{202e}{noise}");
        let mut report = common::sample();
        report.targets[0].executable.clone_from(&hostile);
        report.coverage.blind = vec![hostile.clone()];
        (report.coverage.duration_ms, report.coverage.one_off_ms) = (count, cost);
        let finding = &mut report.findings[0];
        (finding.id, finding.reason, finding.variable) = (hostile.clone(), hostile.clone(), Some(hostile.clone()));
        for event in &mut finding.events {
            (event.thread_name, event.via) = (Some(hostile.clone()), Some(hostile.clone()));
            for frame in &mut event.stack {
                frame.module.clone_from(&hostile);
                for name in [&mut frame.function, &mut frame.file, &mut frame.source].into_iter().flatten() {
                    name.clone_from(&hostile);
                }
            }
        }
        let shown = text::report(&report, PLAIN);
        prop_assert_eq!(shown.lines().count(), include_str!("fixtures/report.txt").lines().count());
        let raw = shown.chars().find(|&c| (c.is_control() && c != '\n') || c == '\u{202e}');
        prop_assert_eq!(raw, None);
    }
}
