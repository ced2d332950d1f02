//! One finding: what it is, why it is believed, and where each thread was.

use racewatch_model::report::{Action, Event, Finding, Frame, Kind, Storage, Verdict};

use super::words::{counted, printable, time};
use super::{FAINT, PLACE, STRONG, Style, verdict_look, verdict_name};

/// Generated code can have lines of any length.
const SOURCE_WIDTH: usize = 160;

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
    let several_processes = finding.events.windows(2).any(|pair| pair[0].process != pair[1].process);
    for event in &finding.events {
        lines.push(String::new());
        lines.push(format!("  {}", style.paint(STRONG, access(event, several_processes))));
        lines.extend(stack(&event.stack, style));
    }
    lines.join("\n") + "\n\n"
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
    let title = style.paint(verdict_look(finding.verdict), format!("{} {kind}", verdict_name(finding.verdict)));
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

fn access(event: &Event, name_process: bool) -> String {
    let action = match event.action {
        Action::Read => "read",
        Action::Write => "write",
        Action::Acquire => "acquire",
        Action::Wait => "wait",
        Action::Signal => "signal",
    };
    let words = [
        Some(action.to_owned()),
        event.size.map(|size| format!("of {}", counted(size, "byte", "bytes"))),
        event.via.as_deref().map(|function| format!("via {}", printable(function))),
        Some(format!("by thread {}", event.thread)),
        event.thread_name.as_deref().map(|name| format!("\"{}\"", printable(name))),
        event.process.filter(|_| name_process).map(|process| format!("of process {process}")),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// Recursion is folded, and the frames after it keep their numbers.
fn stack(frames: &[Frame], style: Style) -> Vec<String> {
    if frames.is_empty() {
        return vec![format!("    {}", style.paint(FAINT, "no stack was captured"))];
    }
    let width = format!("#{}", frames.len() - 1).len();
    let margin = " ".repeat(width + 5);
    let mut lines = Vec::new();
    let mut depth = 0;
    for run in frames.chunk_by(|a, b| a == b) {
        let frame = &run[0];
        lines.push(format!(
            "    {} {}",
            style.paint(FAINT, format!("{:width$}", format!("#{depth}"))),
            call(frame, style)
        ));
        if let Some(source) = &frame.source {
            lines.push(format!("{margin}  {} {}", style.paint(FAINT, "|"), excerpt(source)));
        }
        if run.len() > 1 {
            let repeats = counted(run.len() as u64 - 1, "more time", "more times");
            lines.push(format!("{margin}{}", style.paint(FAINT, format!("... the same frame {repeats}"))));
        }
        depth += run.len();
    }
    lines
}

fn call(frame: &Frame, style: Style) -> String {
    let in_module = || format!("{}+{}", printable(&frame.module), frame.address);
    let place = match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{}:{line}", printable(file)),
        (Some(file), None) => format!("{} ({})", printable(file), in_module()),
        (None, _) => in_module(),
    };
    let mut call = frame.function.as_deref().map_or_else(String::new, |name| format!("{} at ", printable(name)));
    call += &style.paint(PLACE, place);
    if frame.inlined {
        call += &style.paint(FAINT, " (inlined)");
    }
    call
}

fn excerpt(source: &str) -> String {
    let source = source.trim().replace('\t', " ");
    match source.char_indices().nth(SOURCE_WIDTH) {
        Some((end, _)) => printable(&source[..end]) + "...",
        None => printable(&source),
    }
}
