//! One module for each command.

pub mod doctor;
pub mod expose;
pub mod guard;
mod live;
mod lookout;
pub mod manuals;
pub mod scan;
pub mod symbolise;
pub mod watch;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

/// Reads a user's file and parses it. Either error names the file.
pub fn parse_file<T, E>(path: &Path, parse: impl FnOnce(&str) -> Result<T, E>) -> Result<T>
where
    E: std::error::Error + Send + Sync + 'static,
{
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    parse(&String::from_utf8_lossy(&bytes)).with_context(|| path.display().to_string())
}
