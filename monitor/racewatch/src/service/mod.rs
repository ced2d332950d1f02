//! The commands of the system service: `daemon`, the `worker` that it starts, and `findings`.

pub mod daemon;
pub mod findings;
pub mod hive;
pub mod worker;
