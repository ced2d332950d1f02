//! The report: what `--format json` writes, field for field. It holds no value from a target's memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{BuildId, FileAddr, Pid, Tid};

pub const SCHEMA: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Report {
    pub schema: u32,
    #[serde(default)]
    pub targets: Vec<Target>,
    pub coverage: Coverage,
    /// Confirmed first, then suspected, then benign.
    pub findings: Vec<Finding>,
}

/// A process that was watched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub pid: Pid,
    pub executable: String,
}

/// What was looked at, what could not be, and what it cost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    /// How many addresses and sites were watched.
    pub watches: u64,
    /// The estimate that is held against the budget.
    pub cost_percent: f64,
    pub budget_percent: f64,
    pub cost_ms: CostParts,
    /// CPU time for loading, decoding and symbolising, which the budget does not cover.
    pub one_off_ms: f64,
    pub duration_ms: u64,
    pub target_cpu_ms: u64,
    /// From racewatch's start to its first armed watch.
    pub first_watch_ms: Option<u64>,
    /// Threads seen in the targets, and how many of them ever carried a watch.
    pub threads: u64,
    pub threads_watched: u64,
    /// Instructions seen to touch memory that is neither their own stack nor thread-local.
    pub sites: u64,
    /// Sites and pairs of sites that could race, and how many of them were put to a witness.
    pub candidates: u64,
    pub candidates_tested: u64,
    pub traps: u64,
    pub holds: u64,
    /// Traps and samples that did not fit into the kernel's buffer.
    pub lost_records: u64,
    /// Findings left out by `--suppressions`.
    pub suppressed: u64,
    /// One sentence for each thing that could not be seen.
    pub blind: Vec<String>,
}

/// Where the cost went, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CostParts {
    pub traps: f64,
    pub holds: f64,
    /// Interrupting running threads to arm and disarm them.
    pub arming: f64,
    /// Slower context switches and string copies while debug registers are armed.
    pub armed: f64,
    pub sampling: f64,
    /// racewatch's own CPU time.
    pub monitor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    DataRace,
    AtomicityViolation,
    OrderViolation,
    Deadlock,
    LockOrderInversion,
    LostWakeup,
}

impl Kind {
    pub const ALL: [Self; 6] = [
        Self::DataRace,
        Self::AtomicityViolation,
        Self::OrderViolation,
        Self::Deadlock,
        Self::LockOrderInversion,
        Self::LostWakeup,
    ];

    /// Whether its events are a cycle of threads that each hold one lock and want the next.
    pub fn is_cycle(self) -> bool {
        matches!(self, Self::Deadlock | Self::LockOrderInversion)
    }
}

/// Ordered by gravity: `Benign < Suspected < Confirmed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    Benign,
    Suspected,
    Confirmed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    /// The same for the same bug across runs, hosts and address layouts.
    pub id: String,
    pub kind: Kind,
    pub verdict: Verdict,
    /// One sentence: the evidence for the verdict.
    pub reason: String,
    pub count: u64,
    pub first_seen_ms: u64,
    pub variable: Option<String>,
    #[serde(default)]
    pub storage: Option<Storage>,
    /// One witnessed occurrence, in order. An atomicity violation has three: the first access of the region, another
    /// thread's access, and the last access of the region. A lock bug has each thread's acquisitions and waits.
    pub events: Vec<Event>,
    /// Accesses from other places that have met these on the same bytes.
    #[serde(default)]
    pub related: Vec<Event>,
    /// One sentence: what to change.
    #[serde(default)]
    pub fix: Option<String>,
    /// Threads that are not part of a deadlock but wait for it, grouped by their stacks.
    #[serde(default)]
    pub stuck: Vec<Stuck>,
    /// The accesses of this atomicity or order violation also form a data race.
    #[serde(default)]
    pub also_data_race: bool,
    /// For code without debug information: what triage knew, so that it can rule again. Its form is racewatch's own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Arc<serde_json::Value>>,
    #[serde(flatten)]
    pub tracking: Tracking,
}

/// What the daemon or the hive knows of a finding beyond one run. What is unset is left out of the JSON.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tracking {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub service: Option<String>,
    /// How many hosts saw it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hosts: Option<u64>,
    /// The ids that it has on stripped hosts.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub aliases: BTreeSet<String>,
    /// For each module on its stacks, the builds in which a fleet has seen it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub builds: BTreeMap<String, BTreeSet<String>>,
    /// In Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub first_seen: Option<u64>,
    /// In Unix seconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<u64>,
    /// An operator has asked not to be alerted to it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub muted: bool,
}

impl Finding {
    /// It grows as more is seen that ruling again could use.
    pub fn weight_of_evidence(&self) -> u64 {
        self.evidence.iter().filter_map(|filed| filed.get("weight")?.as_u64()).fold(0, u64::saturating_add)
    }

    pub fn is_a(&self, kind: Kind) -> bool {
        self.kind == kind || kind == Kind::DataRace && self.also_data_race
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stuck {
    pub threads: u64,
    /// The wait of one of them.
    pub wait: Event,
}

/// Where the raced bytes live.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(tag = "in", rename_all = "kebab-case")]
pub enum Storage {
    Global { module: String, build_id: Option<BuildId>, address: FileAddr },
    Heap,
    MainStack,
    SharedMapping,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Read,
    Write,
    /// Took the event's `object`, a lock, and held it at the thread's next event.
    Acquire,
    /// Waits for the event's `object`: a lock, a condition or a thread.
    Wait,
}

/// What a thread holds or waits for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    /// Within one finding, equal names mean the same object and different names different ones.
    pub name: String,
    pub kind: ObjectKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ObjectKind {
    Mutex,
    ReadLock,
    WriteLock,
    Condition,
    Thread,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub thread: Tid,
    #[serde(default)]
    pub thread_name: Option<String>,
    #[serde(default)]
    pub process: Option<Pid>,
    pub action: Action,
    /// In bytes.
    #[serde(default)]
    pub size: Option<u64>,
    /// The library function, such as `memcpy`, that makes the access when the first frame is a call to it.
    #[serde(default)]
    pub via: Option<String>,
    #[serde(default)]
    pub object: Option<Object>,
    /// The other locks that the thread is known to have held.
    #[serde(default)]
    pub holding: Vec<Object>,
    /// For a wait, the threads that must go on before it can end.
    #[serde(default)]
    pub blocked_by: Vec<Tid>,
    /// Innermost first. The inlined frames of one instruction share its address.
    pub stack: Vec<Frame>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    pub module: String,
    #[serde(default)]
    pub build_id: Option<BuildId>,
    /// The accessing instruction in the first frame, a byte inside the call instruction in the others.
    pub address: FileAddr,
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
    /// This frame was inlined into the next one.
    #[serde(default)]
    pub inlined: bool,
    /// The text of the line, when the source is at hand.
    #[serde(default)]
    pub source: Option<String>,
}

impl Frame {
    /// `stock.c:88`, or `shop+0x1a2b`.
    pub fn short_place(&self) -> String {
        match self.file.as_ref().zip(self.line) {
            Some((file, line)) => format!("{}:{line}", file_name(file)),
            None => format!("{}+{}", file_name(&self.module), self.address),
        }
    }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// Whether two modules, each with its path, are the same. Without a build ID only the file's name can tell.
pub fn is_same_module(one: (Option<&BuildId>, &str), other: (Option<&BuildId>, &str)) -> bool {
    one.0 == other.0 && (one.0.is_some() || file_name(one.1) == file_name(other.1))
}
