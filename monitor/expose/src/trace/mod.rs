//! The kernel edge: ptrace, `/proc`, and the breakpoints in a process. None of it needs a privilege.

pub mod breakpoints;
pub mod kernel;
pub mod launch;
pub mod sleep;
