//! The report as JSON.

use racewatch_model::report::{Report, SCHEMA};
use serde::Deserialize;

use crate::text::printable;
use crate::without_bom;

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

/// Indented, and ending in a newline.
pub fn write(report: &Report) -> String {
    serde_json::to_string_pretty(report).expect("a report has no map keys, so it always serialises") + "\n"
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
