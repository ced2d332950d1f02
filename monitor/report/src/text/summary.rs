//! The ending of a report: what was found, what was covered, what it cost and what could not be seen.

use racewatch_model::report::{Report, Verdict};

use super::{FAINT, STRONG, Style, WARNING, verdict_look};
use crate::wording::finding::verdict_name;
use crate::wording::summary::{caveat, count, rows};
use crate::wording::words::{number, printable};

pub fn summary(report: &Report, style: Style) -> String {
    let row = |look, label: &str, text: String| format!("  {} {text}", style.paint(look, format!("{label:8}")));
    let mut lines = outcome(report, style);
    lines.extend(rows(report).into_iter().map(|(label, text)| row(FAINT, label, text)));
    lines.extend(report.coverage.blind.iter().map(|sentence| row(WARNING, "blind", printable(sentence))));
    lines.join("\n") + "\n"
}

fn outcome(report: &Report, style: Style) -> Vec<String> {
    let count = |verdict| count(report, verdict);
    let tally = |verdict| {
        let look = if count(verdict) > 0 { verdict_look(verdict) } else { anstyle::Style::new() };
        style.paint(look, format!("{} {}", number(count(verdict)), verdict_name(verdict)))
    };
    let mut tallies = vec![tally(Verdict::Confirmed), tally(Verdict::Suspected)];
    if count(Verdict::Benign) > 0 {
        tallies.push(tally(Verdict::Benign) + if style.benign { "" } else { " (hidden; `--benign` shows them)" });
    }
    if report.coverage.suppressed > 0 {
        tallies.push(format!("{} suppressed", number(report.coverage.suppressed)));
    }
    let mut lines = vec![format!("{} {}", style.paint(STRONG, "racewatch:"), tallies.join(", "))];
    lines.extend(caveat(report).map(|caveat| format!("  {caveat}")));
    lines
}
