//! What the daemon and its workers say to each other: one JSON value a line, over pipes.
//!
//! Both ends are always the same binary, so nothing here needs a version.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use racewatch_model::report::{Coverage, Finding};
use racewatch_model::{BuildId, Lease, Lesson};
use racewatch_store::{Build, Sighting};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::select::ProcessId;

/// A worker that watches sends [`News::Progress`] this often.
pub const HEARTBEAT: Duration = Duration::from_secs(1);
const MAX_LINE_BYTES: u64 = 32 << 20;

/// The first line that a worker reads.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Job {
    /// Watch until the pipe is closed. [`Order`]s follow. One that `examines` first sends [`News::Features`].
    Watch { settings: WatchSettings, lessons: Vec<Lesson>, order: Order, examines: bool },
    /// Bring the guards into line, answer with [`News::Guarded`], and exit.
    Guard(GuardJob),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WatchSettings {
    /// The text of the file.
    pub suppressions: String,
    pub debug_dirs: Vec<PathBuf>,
    pub debuginfod: Vec<String>,
}

/// Each replaces the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub processes: BTreeSet<ProcessId>,
    pub budget: f64,
    /// Findings with a guard. The worker looks out for accesses to their variables that the guard does not cover.
    pub guarded: Vec<Finding>,
    /// This host's part of the fleet's search.
    pub leases: BTreeMap<BuildId, Lease>,
    /// What the fleet has learned since the order before.
    pub lessons: Vec<Lesson>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuardJob {
    pub findings: Vec<Finding>,
    pub tasks: Vec<GuardTask>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuardTask {
    pub process: ProcessId,
    pub lift: Lift,
    /// Whether to guard the job's findings here.
    pub adds: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Lift {
    All,
    /// By finding id. Other guards may be an operator's own.
    These(BTreeSet<String>),
}

impl Lift {
    pub fn covers(&self, id: &str) -> bool {
        match self {
            Self::All => true,
            Self::These(ids) => ids.contains(id),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum News {
    /// Those that the host has.
    Features(BTreeSet<String>),
    /// The kernel has passed its self-test.
    Ready,
    /// The worker is about to exit, for this reason.
    Failed(String),
    /// What the processes have loaded now.
    Builds(BTreeSet<Build>),
    Sightings(Vec<Sighting>),
    Lessons(Vec<Lesson>),
    Progress(Box<Progress>),
    /// The worker holds on to much that has gone, and only its end can let go of that.
    Outworn,
    Guarded(Vec<GuardOutcome>),
}

/// Counts are from the worker's start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub coverage: Coverage,
    /// Those that it watches now, with their children.
    pub processes: usize,
    /// Why one of the processes, or more, cannot be watched.
    pub refusal: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GuardOutcome {
    pub process: ProcessId,
    /// The counters of all its guards, before and after the job's changes.
    pub before: Passes,
    pub after: Passes,
    /// The findings that have a guard in it now, and how many guards are at work.
    pub guarded: BTreeSet<String>,
    pub active: u64,
    /// Those of `guarded` whose guard lets every thread pass.
    pub idle: BTreeSet<String>,
    /// If not, only `problems` means anything.
    pub is_read: bool,
    pub problems: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Passes {
    pub all: u64,
    pub delayed: u64,
    pub timed_out: u64,
}

pub fn send(pipe: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    pipe.write_all(&line).and_then(|()| pipe.flush())
}

/// None once the pipe is closed.
pub fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> io::Result<Option<T>> {
    let mut line = Vec::new();
    pipe.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    Ok((!line.is_empty()).then(|| serde_json::from_slice(&line)).transpose()?)
}
