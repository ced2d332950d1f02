//! Why a finding was not guarded, and why a process could not be changed.

use std::io;

use racewatch_model::{FileAddr, Tid};

/// Why one finding cannot be guarded.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("mutual exclusion does not cure {0}; fix it in the source")]
    Incurable(&'static str),
    #[error("the report is damaged or was edited ({0}); make a new one with `racewatch attach`")]
    Damaged(String),
    #[error("{module} has build ID {running}, but the report is about {reported}; make a report of this build")]
    OtherBuild { module: String, running: String, reported: String },
    #[error("the process has not loaded {0}; name the process that the report is about")]
    NotLoaded(String),
    #[error("{0}; fix it in the source")]
    Unsupported(&'static str),
    #[error("the code at {at} cannot be patched safely: {why}; fix it in the source")]
    Unpatchable { at: FileAddr, why: &'static str },
}

/// Why no guard could be added or lifted. The program runs on, though earlier guards may have been lifted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the code of {module} at {at} differs from its file; remove the breakpoint, probe or patch that is there")]
    ChangedCode { module: String, at: FileAddr },
    #[error("the seccomp filter of thread {thread} does not allow {call}, which a guard needs; allow it in the filter")]
    Seccomp { thread: Tid, call: &'static str },
    #[error("thread {0} has a seccomp filter that cannot be read; run racewatch with CAP_SYS_ADMIN and no filter")]
    UnreadableFilter(Tid),
    #[error("the process uses a shadow stack, which forbids moving a call; start it with shadow stacks off")]
    ShadowStack,
    #[error("process {0} is tracing the target; detach that debugger first")]
    Traced(i32),
    #[error("thread {0} did not stop in time, so it may be waiting for a disk or a child; try again later")]
    WouldNotStop(Tid),
    #[error("the process kept changing its mappings or taking signals; try again later")]
    Restless,
    #[error("the process has no room for {0}; restart it with `racewatch run --guard`")]
    NoRoom(&'static str),
    #[error("no guard covers finding {0}; `racewatch guard list` shows those that there are")]
    NotGuarded(String),
    #[error("the guards that are to stay cannot be planned again ({0}); lift them all")]
    Replanning(Refusal),
    #[error("the process has exited")]
    Exited,
    #[error("cannot {doing}: {cause}")]
    System { doing: &'static str, cause: io::Error },
}

impl Error {
    pub(crate) fn doing(doing: &'static str) -> impl Fn(io::Error) -> Self {
        move |cause| Self::System { doing, cause }
    }
}
