//! Stacks and their frames.

use racewatch_model::report::Frame;

use super::words::{counted, printable};
use super::{FAINT, PLACE, Style};

/// Generated code can have lines of any length.
const SOURCE_WIDTH: usize = 160;
const TOOLCHAIN_FOLDERS: [&str; 4] = ["/usr/include/", "/include/c++/", "/rustc/", "/lib/rustlib/"];
const RUNTIME_MODULES: [&str; 3] = ["/libc.so", "/libpthread.so", "/libstdc++.so"];

/// The frame that stands for a stack: the innermost that is not the language's own locking or atomics.
pub(super) fn own_frame(frames: &[Frame]) -> Option<&Frame> {
    let is_own = |frame: &&Frame| {
        let file = frame.file.as_deref().unwrap_or_default();
        !TOOLCHAIN_FOLDERS.iter().any(|folder| file.contains(folder))
            && !RUNTIME_MODULES.iter().any(|name| frame.module.contains(name))
    };
    frames.iter().find(is_own).or(frames.first())
}

/// How many outer frames of `stack` are also the outer frames of `other`. The innermost frame is never one of them.
pub(super) fn shared_depth(stack: &[Frame], other: &[Frame]) -> usize {
    // The callers of inlined code take its address, so frames that have a line are compared by that.
    let same = |a: &Frame, b: &Frame| {
        a == b || a.line.is_some() && (&a.function, &a.file, a.line) == (&b.function, &b.file, b.line)
    };
    stack.iter().skip(1).rev().zip(other.iter().rev()).take_while(|(a, b)| same(a, b)).count()
}

/// Recursion is folded, and the frames after it keep their numbers.
pub(super) fn numbered(frames: &[Frame], style: Style) -> Vec<String> {
    if frames.is_empty() {
        return vec![format!("    {}", style.paint(FAINT, "no stack was captured"))];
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
    let mut depth = 0;
    for run in frames.chunk_by(|a, b| a == b) {
        let frame = &run[0];
        lines.push(format!("    {} {}", style.paint(FAINT, format!("{:width$}", label(depth))), call(frame, style)));
        lines.extend(source(frame, style).map(|source| format!("{margin}  {source}")));
        if run.len() > 1 {
            let repeats = counted(run.len() as u64 - 1, "more time", "more times");
            lines.push(format!("{margin}{}", style.paint(FAINT, format!("... the same frame {repeats}"))));
        }
        depth += run.len();
    }
    lines
}

pub(super) fn call(frame: &Frame, style: Style) -> String {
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

pub(super) fn source(frame: &Frame, style: Style) -> Option<String> {
    Some(format!("{} {}", style.paint(FAINT, "|"), excerpt(frame.source.as_ref()?)))
}

fn excerpt(source: &str) -> String {
    let source = source.trim().replace('\t', " ");
    match source.char_indices().nth(SOURCE_WIDTH) {
        Some((end, _)) => printable(&source[..end]) + "...",
        None => printable(&source),
    }
}
