//! The daemon as an operator meets it. The tests that watch need root, and are ignored unless asked for.

mod alerts;
mod commands;
mod harness;
mod lifecycle;
mod prevention;
mod serving;
mod storage;
#[allow(dead_code, reason = "it serves the live tests too")]
#[path = "../live/support.rs"]
mod support;
mod workers;
