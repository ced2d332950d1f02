//! The lines that show a stack.

use racewatch_model::report::Frame;

use super::{FAINT, PLACE, Style};
use crate::wording::stack::{NO_STACK, Run, excerpt, folded, place};
use crate::wording::words::printable;

/// How many outer frames of `stack` are also the outer frames of `other`. The innermost frame is never one of them.
pub(super) fn shared_depth(stack: &[Frame], other: &[Frame]) -> usize {
    // The callers of inlined code take its address, so frames that have a line are compared by that.
    let same = |a: &Frame, b: &Frame| {
        a == b || a.line.is_some() && (&a.function, &a.file, a.line) == (&b.function, &b.file, b.line)
    };
    stack.iter().skip(1).rev().zip(other.iter().rev()).take_while(|(a, b)| same(a, b)).count()
}

pub(super) fn numbered(frames: &[Frame], style: Style) -> Vec<String> {
    if frames.is_empty() {
        return vec![format!("    {}", style.paint(FAINT, NO_STACK))];
    }
    listing(frames, |depth| format!("#{depth}"), style)
}

/// The outer frames of several stacks, in which they have different numbers.
pub(super) fn unnumbered(frames: &[Frame], style: Style) -> Vec<String> {
    listing(frames, |_| "in".to_owned(), style)
}

fn listing(frames: &[Frame], label: impl Fn(usize) -> String, style: Style) -> Vec<String> {
    let width = label(frames.len().saturating_sub(1)).len();
    let margin = " ".repeat(width + 5);
    let mut lines = Vec::new();
    for Run { depth, frame, repeats } in folded(frames) {
        lines.push(format!("    {} {}", style.paint(FAINT, format!("{:width$}", label(depth))), call(frame, style)));
        lines.extend(source(frame, style).map(|source| format!("{margin}  {source}")));
        lines.extend(repeats.map(|repeats| format!("{margin}{}", style.paint(FAINT, format!("... {repeats}")))));
    }
    lines
}

pub(super) fn call(frame: &Frame, style: Style) -> String {
    let mut call = frame.function.as_deref().map_or_else(String::new, |name| format!("{} at ", printable(name)));
    call += &style.paint(PLACE, place(frame));
    if frame.inlined {
        call += &style.paint(FAINT, " (inlined)");
    }
    call
}

pub(super) fn source(frame: &Frame, style: Style) -> Option<String> {
    Some(format!("{} {}", style.paint(FAINT, "|"), excerpt(frame)?))
}
