//! One finding: what it is, why it is believed, and where each thread was.

use racewatch_model::report::{Finding, Kind, Storage, Stuck, Verdict};

use super::cycle::cycle;
use super::event::Teller;
use super::timeline::timeline;
use super::words::{counted, printable, time};
use super::{FAINT, STRONG, Style, verdict_look, verdict_name};

/// Ends with a blank line, so findings can follow one another. Empty for a benign finding that `style` hides.
pub fn finding(finding: &Finding, style: Style) -> String {
    if finding.verdict == Verdict::Benign && !style.benign {
        return String::new();
    }
    let facts = format!(
        "id {}, seen {}, first after {}",
        printable(&finding.id),
        counted(finding.count, "time", "times"),
        time(finding.first_seen_ms as f64),
    );
    let mut lines = vec![
        headline(finding, style),
        format!("  {}", style.paint(FAINT, facts)),
        format!("  {}", printable(&finding.reason)),
    ];
    lines.extend(finding.fix.as_deref().map(|fix| format!("  {} {}", style.paint(STRONG, "Fix:"), printable(fix))));
    let teller = Teller::new(finding, style);
    lines.extend(occurrence(finding, teller));
    lines.extend(finding.stuck.iter().flat_map(|group| stuck(group, teller)));
    if !finding.related.is_empty() {
        lines.extend(teller.heading("other accesses to the same bytes"));
        let line = |event| format!("    {}", teller.located(&teller.sentence(event), event));
        lines.extend(finding.related.iter().map(line));
    }
    lines.join("\n") + "\n\n"
}

fn occurrence(finding: &Finding, teller: Teller) -> Vec<String> {
    let drawing = match (finding.kind, finding.events.as_slice().try_into()) {
        (Kind::AtomicityViolation, Ok(accesses)) => return timeline(accesses, teller),
        (Kind::Deadlock | Kind::LockOrderInversion, _) => cycle(finding, teller),
        _ => Vec::new(),
    };
    let stacks = finding.events.iter().flat_map(|event| teller.section(&teller.sentence(event), &event.stack));
    drawing.into_iter().chain(stacks).collect()
}

fn stuck(group: &Stuck, teller: Teller) -> Vec<String> {
    let threads = counted(group.threads, "more thread is stuck:", "more threads are stuck, as in this");
    teller.section(&format!("{threads} {}", teller.sentence(&group.wait)), &group.wait.stack)
}

fn headline(finding: &Finding, style: Style) -> String {
    let kind = match finding.kind {
        Kind::DataRace => "data race",
        Kind::AtomicityViolation => "atomicity violation",
        Kind::OrderViolation => "order violation",
        Kind::Deadlock => "deadlock",
        Kind::LockOrderInversion => "lock-order inversion",
        Kind::LostWakeup => "lost wakeup",
    };
    let racy = if finding.also_data_race { " and data race" } else { "" };
    let title = style.paint(verdict_look(finding.verdict), format!("{} {kind}{racy}", verdict_name(finding.verdict)));
    let variable = finding.variable.as_deref().map(|name| style.paint(STRONG, printable(name)));
    match (variable, finding.storage.as_ref().map(storage)) {
        (Some(variable), Some(storage)) => format!("{title} on {variable} ({storage})"),
        (Some(subject), None) | (None, Some(subject)) => format!("{title} on {subject}"),
        (None, None) => title,
    }
}

fn storage(storage: &Storage) -> String {
    match storage {
        Storage::Global { module, address, .. } => format!("a global at {}+{address}", printable(module)),
        Storage::Heap => "heap memory".to_owned(),
        Storage::MainStack => "the main thread's stack".to_owned(),
        Storage::SharedMapping => "shared memory".to_owned(),
    }
}
