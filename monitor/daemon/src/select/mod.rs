//! Which processes belong to which service.

mod census;
mod kubelet;
mod selector;

pub(crate) use census::Census;
pub use census::ProcessId;
pub use kubelet::Names;
pub use selector::{Cgroup, Container, Exe, Facts, Pod, Selector, Unit};
