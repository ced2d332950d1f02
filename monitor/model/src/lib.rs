//! The words that every stage shares: identifiers, registers, watches and the report schema.

mod ids;
mod registers;
pub mod report;

pub use ids::{Addr, BuildId, FileAddr, ModuleId, Pid, Site, Tid};
pub use registers::{Reg, Registers};
