//! Keeps what was witnessed, and rules on it again as evidence comes in.

use std::sync::Arc;
use std::time::Duration;

use racewatch_model::report::{Event, Finding, Frame, Storage, Verdict};
use racewatch_model::{AccessId, Location, Memory, Pid};
use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::dossier::{Clues, Dossier};
use crate::findings;
use crate::triage::{self, Conduct, Declared, Evidence, Ruling, Side, Story};

/// The first collision of two sites, explained.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Witnessed {
    pub pid: Pid,
    pub first_seen: Duration,
    /// What the two probes were aimed at.
    pub aims: [AccessId; 2],
    pub story: Story,
    pub sides: [Side; 2],
    /// Those of the sides, and the last access of a region.
    pub events: Vec<Event>,
    /// A region's two ends, in the innermost function that has both.
    pub span: Option<[Frame; 2]>,
    /// For each event, the innermost frame of the program's own code, and a name for its function that
    /// is the same in every run.
    pub places: Vec<(Frame, String)>,
    pub variable: Option<String>,
    pub declared: Declared,
    pub storage: Storage,
    /// Kept only if debug information was missing.
    pub clues: Option<Clues>,
}

/// A verdict that is new or has changed.
#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    pub pid: Pid,
    pub accesses: [AccessId; 2],
    pub ruling: Ruling,
}

#[derive(Default)]
struct Entry {
    count: u64,
    /// A digest of the bytes at one location, to tell whether they ever change.
    contents: Option<(Location, u64)>,
    varies: bool,
    /// Where the first collision was, for as long as its process lasts.
    location: Option<Location>,
    synchronises: bool,
    /// The stores that had been made already in every collision so far.
    done: Option<Vec<AccessId>>,
    witnessed: Option<(Witnessed, Option<Ruling>)>,
    /// The evidence of the latest ruling, and its dossier.
    evidence: Option<Evidence>,
    dossier: Option<Arc<serde_json::Value>>,
}

/// `K` tells one kind of collision from another.
pub struct Ledger<K> {
    entries: Vec<Entry>,
    index: FxHashMap<K, usize>,
    conduct: FxHashMap<AccessId, Conduct>,
    synchronising: FxHashSet<Location>,
    stale: bool,
}

impl<K> Default for Ledger<K> {
    fn default() -> Self {
        Self {
            entries: Vec::new(),
            index: FxHashMap::default(),
            conduct: FxHashMap::default(),
            synchronising: FxHashSet::default(),
            stale: false,
        }
    }
}

impl<K: Eq + std::hash::Hash> Ledger<K> {
    fn entry(&mut self, key: K) -> &mut Entry {
        let index = *self.index.entry(key).or_insert(self.entries.len());
        if index == self.entries.len() {
            self.entries.push(Entry::default());
        }
        self.stale = true;
        &mut self.entries[index]
    }

    /// Counts a collision. True if it is the first of its kind, which is then to be explained.
    pub fn count(&mut self, key: K, location: Location, varied: bool) -> bool {
        let entry = self.entry(key);
        entry.varies |= varied;
        entry.location.get_or_insert(location);
        entry.count += 1;
        entry.count == 1
    }

    /// In the latest collision these `stores` had been made, and any other access was still to come.
    pub fn saw_done(&mut self, key: K, stores: Vec<AccessId>) {
        self.entry(key).done.get_or_insert_with(|| stores.clone()).retain(|store| stores.contains(store));
    }

    /// The word at `location` has been seen to be used for synchronisation.
    pub fn synchronises(&mut self, location: Location) {
        self.stale |= self.synchronising.insert(location);
    }

    /// The process has ended, and another may have other variables at the same addresses. The findings stay.
    pub fn forget(&mut self, pid: Pid) {
        let is_gone = |location: &Location| location.memory == Memory::Private(pid);
        for entry in &mut self.entries {
            entry.synchronises |=
                entry.location.take_if(|it| is_gone(it)).is_some_and(|it| self.synchronising.contains(&it));
            entry.contents.take_if(|(location, _)| is_gone(location));
        }
        self.synchronising.retain(|location| !is_gone(location));
    }

    pub fn saw_contents(&mut self, key: K, location: Location, digest: u64) {
        let entry = self.entry(key);
        entry.varies |=
            entry.contents.replace((location, digest)).is_some_and(|old| old.0 == location && old.1 != digest);
    }

    pub fn explained(&mut self, key: K, witnessed: Witnessed) {
        self.entry(key).witnessed = Some((witnessed, None));
    }

    pub fn note(&mut self, access: AccessId, change: impl FnOnce(&mut Conduct)) {
        let conduct = self.conduct.entry(access).or_default();
        let before = *conduct;
        change(conduct);
        conduct.repeats = conduct.repeats.min(triage::REPEATS);
        self.stale |= *conduct != before;
    }

    /// Rules again on whatever the evidence has changed for.
    pub fn judge(&mut self) -> Vec<Judgement> {
        if !std::mem::take(&mut self.stale) {
            return Vec::new();
        }
        let (mut judgements, mut races) = (Vec::new(), FxHashSet::default());
        // The ruling on a region builds on those of its races.
        for regions in [false, true] {
            for entry in &mut self.entries {
                let Some((witnessed, ruling)) = &mut entry.witnessed else { continue };
                let [first, other] = witnessed.sides.map(|side| side.access.id());
                let last = if let Story::Region { last, .. } = witnessed.story { Some(last.access.id()) } else { None };
                if last.is_some() != regions {
                    continue;
                }
                let evidence = Evidence {
                    story: witnessed.story,
                    sides: witnessed.sides,
                    declared: witnessed.declared,
                    conduct: [first, other].map(|id| self.conduct.get(&id).copied().unwrap_or_default()),
                    varies: entry.varies,
                    synchronises: entry.synchronises
                        || entry.location.is_some_and(|location| self.synchronising.contains(&location)),
                    is_done: [first, other].map(|id| entry.done.as_ref().is_some_and(|done| done.contains(&id))),
                    races: last.into_iter().chain([first]).any(|end| races.contains(&(end, other))),
                };
                if entry.evidence.replace(evidence) != Some(evidence) {
                    entry.dossier = Dossier::file(witnessed, evidence);
                }
                let new = triage::rule(&evidence);
                if !regions && new.verdict == Verdict::Confirmed {
                    races.extend([(first, other), (other, first)]);
                }
                if ruling.replace(new) != Some(new) {
                    judgements.push(Judgement { pid: witnessed.pid, accesses: witnessed.aims, ruling: new });
                }
            }
        }
        judgements
    }

    pub fn findings(&self) -> Vec<Finding> {
        findings::gather(self.entries.iter().filter_map(|entry| {
            let (witnessed, ruling) = entry.witnessed.as_ref()?;
            Some((witnessed, (*ruling)?, entry.count, entry.dossier.clone()))
        }))
    }
}
