//! What is stored, and how news of a finding joins what is known of it. Times are Unix seconds.
//!
//! These types are written as JSON into users' databases. A new field needs a default; any other change, a migration.

use std::collections::BTreeSet;

use racewatch_model::report::{Coverage, Finding, Kind, Verdict};
use serde::{Deserialize, Serialize};

use crate::{Build, Running};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Key {
    pub service: String,
    pub id: String,
}

/// News of one finding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    /// Its `count` is of the occurrences since the last sighting.
    pub finding: Finding,
    /// The code on its stacks.
    pub builds: BTreeSet<Build>,
    pub time: u64,
    /// Later evidence has overturned its verdict, or has shown it to be part of another finding.
    pub is_withdrawal: bool,
}

/// All that is known of a finding but its evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    pub kind: Kind,
    pub verdict: Verdict,
    pub count: u64,
    pub first_seen: u64,
    pub last_seen: u64,
    pub builds: BTreeSet<Build>,
    pub is_withdrawn: bool,
    #[serde(default)]
    pub weight_of_evidence: u64,
}

impl Summary {
    pub fn of(sighting: &Sighting) -> Self {
        let Sighting { finding, builds, time, is_withdrawal } = sighting;
        Self {
            kind: finding.kind,
            verdict: finding.verdict,
            count: finding.count,
            first_seen: *time,
            last_seen: *time,
            builds: builds.clone(),
            is_withdrawn: *is_withdrawal,
            weight_of_evidence: finding.weight_of_evidence(),
        }
    }

    /// True if the sighting's evidence is to replace what is stored. Proof holds for as long as the build runs: a
    /// later search that has got only as far as a suspicion takes nothing back.
    pub fn absorb(&mut self, sighting: &Sighting) -> bool {
        let is_as_grave = sighting.finding.verdict >= self.verdict;
        if sighting.is_withdrawal {
            self.is_withdrawn |= is_as_grave && self.builds == sighting.builds;
            return false;
        }
        let replaces = is_as_grave || self.is_withdrawn || self.is_superseded_by(&sighting.builds);
        if replaces {
            *self = Self { count: self.count, first_seen: self.first_seen, ..Self::of(sighting) };
        }
        self.count = self.count.saturating_add(sighting.finding.count);
        self.first_seen = self.first_seen.min(sighting.time);
        self.last_seen = self.last_seen.max(sighting.time);
        replaces
    }

    fn is_superseded_by(&self, builds: &BTreeSet<Build>) -> bool {
        self.builds.difference(builds).any(|old| builds.iter().any(|new| new.module == old.module))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceState {
    pub running: Running,
    /// Of its latest spell of watching.
    pub coverage: Coverage,
    /// The findings that the daemon has been told to guard, so that it can lift just those when told otherwise.
    pub guarded: BTreeSet<String>,
    /// Those of its findings that the hive has muted.
    pub muted: BTreeSet<String>,
}
