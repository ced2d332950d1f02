//! What the runs have shown: which accesses of different threads meet on the same bytes, in which orders, and which
//! locks nest. Each order that might be forced is a goal.

mod clock;
mod goals;
mod history;
mod locks;
pub mod plan;

pub use self::goals::{Aim, Goal, GoalId, Knowledge, Pair, Pattern};
pub use self::history::{History, Origin};
