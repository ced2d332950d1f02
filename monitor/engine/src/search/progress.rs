//! Hands what the search has learned to a later one, and takes it from an earlier one or from other hosts.

use racewatch_model::report::Verdict;
use racewatch_model::{AccessId, Lease, ModuleId, Pid, Sighting, Standing};

use super::Search;
use crate::candidate::{Candidate, Subject, Traffic};
use crate::division::Division;

/// Futility is carried over only in part, since another run may have another load.
const MOST_FUTILITY: f32 = 3.0;

/// Two accesses, how the search stands with them, and after how many watches.
pub type Progress = ([AccessId; 2], Standing, u32);

fn standing(candidate: &Candidate) -> Option<Standing> {
    Some(match candidate.verdict {
        Some(Verdict::Benign) => Standing::Ordered,
        Some(_) => Standing::Reported,
        None if candidate.is_bare() && candidate.futility < 1.0 && candidate.near_misses > 0 => Standing::NearMiss,
        None if candidate.is_bare() && candidate.futility < 1.0 => Standing::Open,
        None if candidate.futility < 1.0 => return None,
        None if candidate.traffic == Traffic::Shared => Standing::Ordered,
        None => Standing::NeverShared,
    })
}

impl Search {
    pub fn progress(&self) -> impl Iterator<Item = Progress> {
        self.queue.iter().filter(|candidate| !candidate.is_region()).filter_map(|candidate| {
            let Subject::Pair(write, other) = candidate.subject else { return None };
            Some(([write, other], standing(candidate)?, candidate.tries))
        })
    }

    /// A lead becomes a candidate at once, before any sample has shown its sites. A dead end starts at a lower weight.
    pub fn resume(&mut self, pid: Pid, sides: [Sighting; 2], standing: Standing, tries: u32) {
        sides.iter().for_each(|sighting| self.sites.learn(None, sighting, false));
        let subject = Subject::pair(sides[0].access.id(), sides[1].access.id());
        self.queue.update(subject, pid, &self.sites, |candidate| match standing {
            _ if candidate.tries > 0 => {}
            Standing::NeverShared | Standing::Ordered => {
                candidate.futility = (tries as f32 / 4.0).clamp(1.0, MOST_FUTILITY)
            }
            Standing::Open | Standing::NearMiss | Standing::Reported => candidate.bare = candidate.bare.max(1),
        });
    }

    /// From now on this host favours its part of each module's candidates. With no leases it searches alone.
    pub fn lease(&mut self, leases: Vec<(ModuleId, Lease)>) {
        if leases != self.queue.division.leases {
            self.queue.divide(Division { leases, salt: self.rng.u64(..) }, &self.sites);
        }
    }
}
