//! The words that every stage shares: identifiers, accesses, watches and the report schema.

mod access;
pub mod glibc;
mod ids;
mod lock;
mod mapping;
mod progress;
mod region;
mod registers;
pub mod report;
mod snapshot;
mod watch;

pub use access::{
    Access, AccessId, Bytes, Form, Length, Location, Lockset, Memory, Offspring, Operand, Sighting, Source, Stored,
    Thread,
};
pub use ids::{Addr, BuildId, FileAddr, ModuleId, Pid, Site, Tid};
pub use lock::{Lock, NestedLocks, Nesting};
pub use mapping::Mapping;
pub use progress::{Lease, Lesson, Sample, Standing};
pub use region::{Link, Shape};
pub use registers::{Reg, Registers};
pub use snapshot::Snapshot;
pub use watch::{Aim, Approach, Hold, Prices, Probe, SLOTS, Stop, ThreadCounters, Usage, Watch, WatchId};

/// What a host may lack without stopping racewatch, by the names that `doctor` and the metrics use.
pub const FEATURES: [&str; 4] = ["shared_fuse", "clock_samples", "pmu_samples", "other_users"];
