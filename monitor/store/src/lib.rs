//! Findings and search progress that outlast the daemon.
//!
//! [`Summary`] and [`Running`] hold the rules, and are pure. [`Database`] is the SQLite file. [`Archive`] keeps the
//! daemon going while that file cannot be used.

mod archive;
mod builds;
mod database;
mod error;
mod record;
mod schema;
mod view;

pub use archive::Archive;
pub use builds::{Build, Running, Supersession};
pub use database::{Batch, Database, FILE_NAME};
pub use error::Error;
pub use record::{Key, ServiceState, Sighting, Summary};
pub use view::{Entry, Index, Query, side_by_side, unknown_id};
