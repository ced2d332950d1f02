//! The kernel edge: perf events, BPF and `/proc`.
//!
//! Everything that touches a target is owned by a file descriptor, so the death of racewatch undoes it all.
//! Nothing here stops a target, writes to it or signals it, but to pass SIGTERM on to a command under `run`.
#![allow(unsafe_code)]

mod armer;
mod bpf;
mod error;
mod features;
mod kernel;
mod maps;
mod perf;
pub mod pmu;
mod probes;
mod process;
mod records;
mod reflex;
pub mod scheduling;
mod selftest;
pub mod signals;
mod watchdog;

pub use error::Error;
pub use features::{Feature, features};
pub use kernel::{Counters, Kernel, ThreadState, Threads};
pub use process::{Process, descendants, status};
pub use records::{Hit, Record};
pub use selftest::Calibration;
