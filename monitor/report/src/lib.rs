//! Reports for people and for programs, and the ThreadSanitizer files that users already have.
//!
//! Text goes in and text comes out: nothing here opens a file.

pub mod html;
pub mod json;
pub mod sarif;
pub mod suppressions;
pub mod text;
pub mod tsan;
mod wording;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC};

/// What is percent-encoded in the path or the fragment of a URI.
const URI_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'~');

/// Some editors start a file with a byte-order mark.
fn without_bom(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// The lines of a user's file, whether they end in LF, CRLF or CR.
fn lines(text: &str) -> impl Iterator<Item = &str> {
    without_bom(text).lines().flat_map(|line| line.split('\r'))
}
