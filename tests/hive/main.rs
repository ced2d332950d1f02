//! The hive, with real daemons and databases. The tests that watch need root, and are ignored unless asked for.

mod debuginfod;
mod delivery;
#[allow(dead_code, reason = "it serves the daemon's tests too")]
#[path = "../daemon/harness.rs"]
mod harness;
mod postgres;
mod rig;
mod serving;
mod storing;
#[allow(dead_code, reason = "it serves the live tests too")]
#[path = "../live/support.rs"]
mod support;
mod watching;
