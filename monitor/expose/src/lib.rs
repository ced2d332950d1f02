//! Provokes failures in a command on purpose, and brings them back.
//!
//! The command runs under ptrace, with breakpoints on its sites (`code`, `trace`). Each thread that comes to one is
//! shown to `learn`, which finds the orders worth forcing, and to `direct`, which decides how long it waits. `run` joins
//! these for one run and `campaign` for many. `replay` keeps a failure in a file, and `account` says what was found.

pub mod account;
mod arrival;
mod campaign;
mod code;
mod delay;
mod direct;
mod learn;
mod replay;
mod run;
mod trace;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub use crate::campaign::{Campaign, Settings};
pub use crate::code::Catalogue;
pub use crate::replay::{Replay, Replayed, Schedule, ScheduleError};
pub use crate::run::{Ending, Hang, Moment, Sleeper};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot start {name}: {cause}")]
    CannotStart { name: String, cause: io::Error },
    #[error(
        "cannot trace the command: {0}; ptrace must be allowed, and racewatch must not run under strace -f or itself"
    )]
    CannotTrace(io::Error),
    #[error("the schedule does not fit this program: {0}; run `racewatch expose` on it instead")]
    Unfit(String),
    #[error(transparent)]
    System(io::Error),
}

/// How a run has failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Failure {
    Crash {
        signal: i32,
    },
    Exit {
        status: i32,
    },
    Deadlock,
    /// Every thread sleeps for good.
    Hang,
    Timeout,
    Check,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Crash { signal: libc::SIGSEGV } => write!(f, "crashed with SIGSEGV"),
            Self::Crash { signal: libc::SIGABRT } => write!(f, "aborted"),
            Self::Crash { signal } => write!(f, "crashed with signal {signal}"),
            Self::Exit { status } => write!(f, "exited with status {status}"),
            Self::Deadlock => write!(f, "deadlocked"),
            Self::Hang => write!(f, "hung with every thread asleep"),
            Self::Timeout => write!(f, "ran past its timeout"),
            Self::Check => write!(f, "failed its check"),
        }
    }
}

/// What is run, and what tells whether it has passed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Test {
    #[serde(with = "replay::words")]
    pub command: Vec<OsString>,
    /// None for the current one.
    pub directory: Option<PathBuf>,
    /// A shell command that must succeed after each run.
    pub check: Option<String>,
}

impl Test {
    fn command<'a>(&self, mut words: impl Iterator<Item = &'a OsString>) -> Command {
        let mut command = Command::new(words.next().cloned().unwrap_or_default());
        command.args(words);
        if let Some(directory) = &self.directory {
            command.current_dir(directory);
        }
        command
    }
}
