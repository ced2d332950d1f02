//! The decisions: what to watch next, what it may cost, and what a collision means.
//!
//! Nothing here touches the kernel or a file. Time, randomness and every fact about the target come in as arguments.

mod aim;
mod budget;
mod candidate;
mod crew;
mod division;
mod dossier;
mod findings;
mod host;
mod ledger;
pub mod locks;
mod queue;
mod search;
mod sites;
mod threads;
pub mod triage;

pub use budget::{Cost, Share};
pub use dossier::{Clues, Surroundings, retriage};
pub use host::Others;
pub use ledger::{Judgement, Ledger, Witnessed};
pub use search::{Command, Focus, Observation, Search, Trap};
