//! What a search has learned about one build, in a form that outlasts the run and fits any host.

use serde::{Deserialize, Serialize};

use crate::{BuildId, FileAddr};

/// Where the search stands with a pair of accesses in one module.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lesson {
    pub build_id: BuildId,
    /// With the build ID, these name the candidate.
    pub write: FileAddr,
    pub other: FileAddr,
    pub standing: Standing,
    /// How many watches it has had.
    pub tries: u32,
}

/// Ordered by how much it says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// Promising, but not settled either way.
    Open,
    /// No two threads came by the same bytes.
    NeverShared,
    /// Threads share the bytes, but never came by during a hold, or are known to synchronise there.
    Ordered,
    /// Threads share the bytes with no known lock.
    NearMiss,
    /// They have collided, and it is a finding.
    Reported,
}

/// One host's part of the candidates in a build, which is one of `hosts` equal parts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    /// From 0.
    pub seat: u32,
    pub hosts: u32,
}

impl Lease {
    /// The parts are ranges, so they shift only a little when a host comes or goes.
    pub fn covers(self, hash: u64) -> bool {
        ((hash >> 32) * u64::from(self.hosts)) >> 32 == u64::from(self.seat)
    }
}

/// Cost and coverage at one moment, of a service or of several together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// In Unix seconds.
    pub time: u64,
    pub cost_percent: f64,
    pub budget_percent: f64,
    pub candidates: u64,
    pub candidates_tested: u64,
}
