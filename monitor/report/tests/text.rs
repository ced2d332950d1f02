mod common;

use proptest::prelude::*;
use racewatch_report::text::{self, Style};

const PLAIN: Style = Style { colour: false, benign: false };

#[test]
fn a_report_reads_as_designed() {
    assert_eq!(text::report(&common::sample(), PLAIN), include_str!("fixtures/report.txt"));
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
