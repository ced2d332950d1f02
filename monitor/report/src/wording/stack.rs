//! Stacks and their frames.

use racewatch_model::report::Frame;

use super::words::{clipped, counted, printable};

pub const NO_STACK: &str = "no stack was captured";

/// Generated code can have lines of any length.
const SOURCE_WIDTH: usize = 160;
const TOOLCHAIN_FOLDERS: [&str; 4] = ["/usr/include/", "/include/c++/", "/rustc/", "/lib/rustlib/"];
const RUNTIME_MODULES: [&str; 3] = ["/libc.so", "/libpthread.so", "/libstdc++.so"];

/// Whether a frame is the program's, and not the language's own locking, atomics or start-up.
pub fn is_own(frame: &Frame) -> bool {
    let file = frame.file.as_deref().unwrap_or_default();
    !TOOLCHAIN_FOLDERS.iter().any(|folder| file.contains(folder))
        && !RUNTIME_MODULES.iter().any(|name| frame.module.contains(name))
}

/// The frame that stands for a stack: the innermost that is the program's own.
pub fn own_frame(frames: &[Frame]) -> Option<&Frame> {
    frames.iter().find(|frame| is_own(frame)).or(frames.first())
}

/// A frame, and its repetitions by recursion.
pub struct Run<'a> {
    pub depth: usize,
    pub frame: &'a Frame,
    /// `the same frame 2 more times`
    pub repeats: Option<String>,
}

/// Recursion is folded, and the frames after it keep their depths.
pub fn folded(frames: &[Frame]) -> impl Iterator<Item = Run<'_>> {
    frames.chunk_by(|a, b| a == b).scan(0, |next, run| {
        let depth = std::mem::replace(next, *next + run.len());
        let repeats = (run.len() > 1)
            .then(|| format!("the same frame {}", counted(run.len() as u64 - 1, "more time", "more times")));
        Some(Run { depth, frame: &run[0], repeats })
    })
}

/// `src/stock.c:88`, or as much as is known.
pub fn place(frame: &Frame) -> String {
    let in_module = || format!("{}+{}", printable(&frame.module), frame.address);
    match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{}:{line}", printable(file)),
        (Some(file), None) => format!("{} ({})", printable(file), in_module()),
        (None, _) => in_module(),
    }
}

pub fn excerpt(frame: &Frame) -> Option<String> {
    Some(clipped(&frame.source.as_ref()?.trim().replace('\t', " "), SOURCE_WIDTH))
}
