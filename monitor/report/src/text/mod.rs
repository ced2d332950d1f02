//! The report for a terminal or a log.

mod cycle;
mod event;
mod finding;
mod stack;
mod summary;
mod timeline;

use std::fmt::Display;

use anstyle::AnsiColor;
use racewatch_model::report::{Coverage, Report, Verdict};

pub use finding::finding;
pub use summary::summary;

pub use crate::wording::stack::is_own;
use crate::wording::words;
pub use crate::wording::words::{counted, number, printable};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Style {
    pub colour: bool,
    /// Show benign findings.
    pub benign: bool,
}

const STRONG: anstyle::Style = anstyle::Style::new().bold();
const FAINT: anstyle::Style = anstyle::Style::new().dimmed();
const PLACE: anstyle::Style = AnsiColor::Cyan.on_default();
const WARNING: anstyle::Style = AnsiColor::Yellow.on_default().bold();

impl Style {
    fn paint(self, look: anstyle::Style, text: impl Display) -> String {
        if self.colour { format!("{look}{text}{look:#}") } else { text.to_string() }
    }
}

fn verdict_look(verdict: Verdict) -> anstyle::Style {
    match verdict {
        Verdict::Confirmed => AnsiColor::Red.on_default().bold(),
        Verdict::Suspected => WARNING,
        Verdict::Benign => AnsiColor::Green.on_default().bold(),
    }
}

/// The findings, then the summary.
pub fn report(report: &Report, style: Style) -> String {
    report.findings.iter().map(|each| finding(each, style)).chain([summary(report, style)]).collect()
}

/// One line with no colour and no newline, short enough to redraw in place.
pub fn progress(coverage: &Coverage, confirmed: usize, suspected: usize) -> String {
    format!(
        "{}  {}  cost {:.2}%  {confirmed} confirmed, {suspected} suspected",
        words::clock(coverage.duration_ms / 1000),
        words::counted(coverage.watches, "watch", "watches"),
        coverage.cost_percent,
    )
}
