//! A host's side of the hive.
//!
//! The host asks and the hive answers. An answer can change in which order a worker tries its candidates, and which
//! findings alert. It has no way to name a process, a budget or a guard.

mod client;
mod courier;
pub(crate) mod link;
mod notebook;
mod token;
pub mod wire;

use std::time::Duration;

pub use self::client::{Client, Endpoint};
pub use self::courier::Courier;
pub use self::notebook::{Bookmarks, MAX_HEARD};
pub use self::token::Token;

/// The daemon's `[hive]`.
#[derive(Clone, Debug, PartialEq)]
pub struct HiveConfig {
    pub endpoint: Endpoint,
    pub host: String,
    /// The longest pause between two dispatches.
    pub interval: Duration,
    pub accepts_mutes: bool,
}
