//! Guards: locks that are patched into a live process, so that a known bug cannot strike.
//!
//! `code` reads functions, `plan` turns findings into regions, and `patch` turns regions into machine code. These three
//! are pure. `apply` stops the target and changes it. All state lives in the target, so any racewatch can go on from
//! where another left off.

mod apply;
mod code;
mod error;
mod patch;
mod plan;
mod runtime;

pub use apply::{Outcome, Policy, State, Status, add, launch, lift, list, preview, uninterrupted};
pub use error::{Error, Refusal};
pub use plan::{Guard, Region, concerns_same_variable};
pub use runtime::Counters;

const PAGE: u64 = 4096;
