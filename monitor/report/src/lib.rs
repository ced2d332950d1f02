//! Reports for people and for programs, and the ThreadSanitizer files that users already have.
//!
//! Everything here is pure: text goes in and text comes out.

pub mod json;
pub mod suppressions;
pub mod text;
pub mod tsan;

/// Some editors start a file with a byte-order mark.
fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// The lines of a user's file, whether they end in LF, CRLF or CR.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    without_bom(text).lines().flat_map(|line| line.split('\r'))
}
