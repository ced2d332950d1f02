//! One finding: what it is, why it is believed, and where each thread was.

use racewatch_model::report::{Finding, Kind, Verdict};

use super::cycle::cycle;
use super::event::Teller;
use super::timeline::timeline;
use super::{FAINT, STRONG, Style, verdict_look};
use crate::wording::event::Names;
use crate::wording::finding::{RELATED, facts, kinds, subject, verdict_name};
use crate::wording::waits::Waits;
use crate::wording::words::printable;

/// Ends with a blank line, so findings can follow one another. Empty for a benign finding that `style` hides.
pub fn finding(finding: &Finding, style: Style) -> String {
    if finding.verdict == Verdict::Benign && !style.benign {
        return String::new();
    }
    let mut lines = vec![
        headline(finding, style),
        format!("  {}", style.paint(FAINT, facts(finding).join(", "))),
        format!("  {}", printable(&finding.reason)),
    ];
    lines.extend(finding.fix.as_deref().map(|fix| format!("  {} {}", style.paint(STRONG, "Fix:"), printable(fix))));
    let teller = Teller { style, names: Names::new(finding) };
    lines.extend(occurrence(finding, teller));
    lines.extend(finding.stuck.iter().flat_map(|group| teller.section(&teller.names.stuck(group), &group.wait.stack)));
    if !finding.related.is_empty() {
        lines.extend(teller.heading(RELATED));
        let line = |event| format!("    {}", teller.located(&teller.names.sentence(event), event));
        lines.extend(finding.related.iter().map(line));
    }
    lines.join("\n") + "\n\n"
}

fn occurrence(finding: &Finding, teller: Teller) -> Vec<String> {
    if let (Kind::AtomicityViolation, Ok(accesses)) = (finding.kind, finding.events.as_slice().try_into()) {
        return timeline(accesses, teller);
    }
    let drawing = Waits::of(finding).map(|waits| cycle(&waits, teller)).unwrap_or_default();
    let stacks = finding.events.iter().flat_map(|event| teller.section(&teller.names.sentence(event), &event.stack));
    drawing.into_iter().chain(stacks).collect()
}

fn headline(finding: &Finding, style: Style) -> String {
    let title =
        style.paint(verdict_look(finding.verdict), format!("{} {}", verdict_name(finding.verdict), kinds(finding)));
    let Some((subject, storage)) = subject(finding) else { return title };
    let storage = storage.map(|storage| format!(" ({storage})"));
    format!("{title} on {}{}", style.paint(STRONG, subject), storage.unwrap_or_default())
}
