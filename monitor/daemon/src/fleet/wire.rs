//! What hosts, operators and a hive say to each other, as JSON over HTTP.
//!
//! A host tells how things stand, never what has changed, so a dispatch may arrive any number of times. A fleet is
//! upgraded host by host: a new field needs a default, and any other change a new version in the paths.

use std::collections::{BTreeMap, BTreeSet};

use racewatch_model::report::{Coverage, Finding};
use racewatch_model::{BuildId, Lease, Standing};
use racewatch_store::{Build, Key, Summary};
use serde::{Deserialize, Serialize};

pub const REPORTS: &str = "/v1/reports";
pub const FINDINGS: &str = "/v1/findings";
pub const HISTORY: &str = "/v1/history";
pub const MUTES: &str = "/v1/mutes";
/// Followed by the digest of a file, and for a piece of it by `/` and its number.
pub const DEBUG_FILES: &str = "/v1/debug-files/";

pub const MAX_BODY_BYTES: usize = 4 << 20;
pub const MAX_FINDING_BYTES: usize = 512 << 10;
/// These are for one dispatch, or one answer.
pub const MAX_SERVICES: usize = 256;
pub const MAX_BUILDS: usize = 8192;
pub const MAX_TALLIES: usize = 256;
pub const MAX_NOTES: usize = 8192;
pub const MAX_MUTES: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Dispatch {
    pub host: String,
    /// Greater in each dispatch of a host, so that one that was held up cannot undo a later one.
    pub stamp: u64,
    /// That of the last one which the hive has answered.
    #[serde(default)]
    pub previous: u64,
    /// The host will be back within this many seconds, whatever pace the hive sets.
    pub interval: u64,
    pub services: Vec<Presence>,
    /// Those that the hive may not have as they are now.
    #[serde(default)]
    pub findings: Vec<Tally>,
    #[serde(default)]
    pub builds: BTreeMap<BuildId, Page>,
    /// The version of the mutes that the host has.
    #[serde(default)]
    pub mutes: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Presence {
    pub name: String,
    pub builds: BTreeSet<Build>,
    /// It has a worker now, and so gets leases.
    pub is_watching: bool,
    pub coverage: Coverage,
}

/// All that a host knows of a finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    #[serde(flatten)]
    pub key: Key,
    pub summary: Summary,
    /// Only if the hive has asked for it.
    pub evidence: Option<Finding>,
}

/// New lessons about one build.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Page {
    /// How far the host has read the hive's lessons. It means nothing to the host.
    pub cursor: u64,
    pub notes: Vec<Note>,
}

/// A lesson in few bytes: the addresses of the write and of the other access, the standing, and the tries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note(pub u64, pub u64, pub Standing, pub u32);

impl Note {
    pub fn pair(&self) -> (u64, u64) {
        (self.0, self.1)
    }

    /// Of two notes on one pair, the worthier stands: a finding, or else the one with far more watches behind it.
    pub fn worth(&self) -> u32 {
        let Self(_, _, standing, tries) = *self;
        u32::from(standing == Standing::Reported) << 9 | (u32::BITS - tries.leading_zeros()) << 3 | standing as u32
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    /// When to come back, in seconds.
    pub pace: u64,
    /// The hive has no record of the previous dispatch, so the host is to tell everything again.
    pub has_forgotten: bool,
    /// The findings whose evidence the hive lacks.
    pub wanted: BTreeSet<Key>,
    /// By service.
    pub leases: BTreeMap<String, BTreeMap<BuildId, Lease>>,
    pub builds: BTreeMap<BuildId, Page>,
    /// None if the host has them.
    pub mutes: Option<Mutes>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Mutes {
    pub version: String,
    pub ids: BTreeSet<String>,
}

/// An operator's request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Muting {
    pub ids: Vec<String>,
    pub is_muted: bool,
}

/// 128 bits of SHA-256, in hexadecimal.
pub fn digest(bytes: &[u8]) -> String {
    ring::digest::digest(&ring::digest::SHA256, bytes).as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn is_host_name(name: &str) -> bool {
    (1..=255).contains(&name.len()) && !name.contains(char::is_control)
}

pub fn is_build_id(id: &str) -> bool {
    (4..=240).contains(&id.len()) && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
