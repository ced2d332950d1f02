//! The server through which a fleet shares the search and its findings.
//!
//! All that matters is in the database, which is one SQLite file or PostgreSQL, with the same statements for both. A
//! replica holds only copies, which it renews every second, so any replica can answer any host and may die at any time.
//! Whatever a host sends is untrusted. The decisions are pure: `access`, `check`, `roster` and the merging in `view`.

mod access;
mod check;
pub mod debug_files;
mod explainer;
mod intake;
mod lessons;
mod metrics;
mod replica;
mod roster;
mod routes;
mod run;
mod schema;
mod sql;
mod upkeep;
mod view;

use hyper::StatusCode;

pub use self::replica::Replica;
pub use self::run::{Settings, serve};

/// An error that is the client's to mend. Any other is the database's.
#[derive(Debug)]
struct Refusal(StatusCode, String);

impl Refusal {
    fn bad(sentence: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, sentence.into())
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.1.fmt(f)
    }
}

impl std::error::Error for Refusal {}
