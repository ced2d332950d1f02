//! The system service. It selects processes, supervises workers, stores what they find and serves it.
//!
//! It loads no BPF and reads no target's memory or files. Workers do that, one for each service, so a hostile or
//! stalled target blinds only its own. The decisions are pure: `config`, `select::selector`, `rota`, `budget`,
//! `prevention` and `fleet::courier`.

pub mod budget;
mod child;
pub mod config;
pub mod families;
pub mod fleet;
pub mod http;
pub mod log;
mod metrics;
pub mod prevention;
pub mod protocol;
pub mod rota;
pub mod routes;
mod run;
pub mod select;
mod service;
mod supervisor;

use std::time::{SystemTime, UNIX_EPOCH};

pub use child::become_worker;
pub use run::{lock, run};

/// The word that the JSON report has for a kind or a verdict.
pub fn label(value: impl serde::Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(Into::into)).unwrap_or_default()
}

pub fn unix_time() -> u64 {
    unix_ms() / 1000
}

pub fn unix_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}
