//! `expose` and `replay` on real programs. None of it needs root.

#[allow(dead_code)]
#[path = "../live/support.rs"]
mod support;

mod harmless;
mod harnesses;
mod provoking;
mod replaying;
mod rig;
