//! The report as JSON.

use racewatch_model::report::{Report, SCHEMA};
use serde::{Deserialize, Serialize};

use crate::without_bom;
use crate::wording::words::{is_unprintable, printable};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the report is empty; write one with `--format json --output FILE`")]
    Empty,
    #[error("the report is cut short at line {line}; copy it again, or wait until racewatch has written it")]
    Truncated { line: usize },
    #[error("not a racewatch JSON report ({cause}); write one with `--format json --output FILE`")]
    Malformed { cause: String },
    #[error("the report has schema {found} and this racewatch reads schema {SCHEMA}; upgrade racewatch")]
    NewerSchema { found: u64 },
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        if error.is_eof() {
            Self::Truncated { line: error.line() }
        } else {
            Self::Malformed { cause: printable(&error.to_string()) }
        }
    }
}

/// Indented, ending in a newline, and safe to print: JSON itself escapes only the first 32 controls.
pub fn write(value: &impl Serialize) -> String {
    let json = serde_json::to_string_pretty(value).expect("every map that racewatch prints has text for keys") + "\n";
    let (mut safe, mut rest) = (String::with_capacity(json.len()), &json[..]);
    while let Some((at, character)) = rest.char_indices().find(|&(_, it)| it > '~' && is_unprintable(it)) {
        safe.extend([&rest[..at], &format!("\\u{:04x}", character as u32)]);
        rest = &rest[at + character.len_utf8()..];
    }
    safe + rest
}

pub fn read(text: &str) -> Result<Report, Error> {
    /// Read alone at first, because a newer schema may have changed every other field.
    #[derive(Deserialize)]
    #[serde(expecting = "an object with a `schema` field")]
    struct Version {
        schema: u64,
    }

    let text = without_bom(text);
    if text.trim().is_empty() {
        return Err(Error::Empty);
    }
    let Version { schema } = serde_json::from_str(text)?;
    if schema > u64::from(SCHEMA) {
        return Err(Error::NewerSchema { found: schema });
    }
    Ok(serde_json::from_str(text)?)
}
