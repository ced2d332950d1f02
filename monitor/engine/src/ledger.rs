//! Keeps what was witnessed, and gathers it into one finding for each bug.

use std::hash::Hasher;
use std::path::Path;
use std::time::Duration;

use petgraph::unionfind::UnionFind;
use racewatch_model::report::{Action, Event, Finding, Frame, Storage, Verdict};
use racewatch_model::{AccessId, Location, Pid};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::triage::{self, Conduct, Declared, Evidence, Ruling, Side};

/// The first collision of two sites, explained.
#[derive(Clone, Debug)]
pub struct Witnessed {
    pub pid: Pid,
    pub first_seen: Duration,
    pub sides: [Side; 2],
    pub events: [Event; 2],
    /// For each side, the innermost frame of the program's own code, and a name for its function that
    /// is the same in every run.
    pub places: [(Frame, String); 2],
    pub variable: Option<String>,
    pub declared: Declared,
    pub storage: Storage,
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
    /// Where the first collision was.
    location: Option<Location>,
    witnessed: Option<(Witnessed, Option<Ruling>)>,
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

    /// The word at `location` has been seen to be used for synchronisation.
    pub fn synchronises(&mut self, location: Location) {
        self.stale |= self.synchronising.insert(location);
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
        let mut judgements = Vec::new();
        let stale = std::mem::take(&mut self.stale);
        for entry in self.entries.iter_mut().filter(|_| stale) {
            let Some((witnessed, ruling)) = &mut entry.witnessed else { continue };
            let accesses = witnessed.sides.map(|side| side.access.id());
            let conduct = accesses.map(|id| self.conduct.get(&id).copied().unwrap_or_default());
            let new = triage::rule(&Evidence {
                sides: witnessed.sides,
                declared: witnessed.declared,
                conduct,
                varies: entry.varies,
                synchronises: entry.location.is_some_and(|location| self.synchronising.contains(&location)),
            });
            if ruling.replace(new) != Some(new) {
                judgements.push(Judgement { pid: witnessed.pid, accesses, ruling: new });
            }
        }
        judgements
    }

    /// Collisions on one variable, or at one place in the program, are one bug. The gravest stands for it.
    pub fn findings(&self) -> Vec<Finding> {
        let ruled = self.entries.iter().filter_map(|entry| {
            let (witnessed, ruling) = entry.witnessed.as_ref()?;
            Some((witnessed, (*ruling)?, entry.count, identity(witnessed)))
        });
        let mut ruled: Vec<_> = ruled.collect();
        let writes =
            |witnessed: &Witnessed| witnessed.events.iter().filter(|event| event.action == Action::Write).count();
        ruled.sort_by_cached_key(|(witnessed, ruling, _, identity)| {
            (
                std::cmp::Reverse(ruling.verdict),
                witnessed.variable.is_none(),
                identity.clone(),
                std::cmp::Reverse(writes(witnessed)),
            )
        });

        let mut groups = UnionFind::new(ruled.len());
        let mut first_with = FxHashMap::default();
        for (index, (witnessed, ruling, _, identity)) in ruled.iter().enumerate() {
            let places = witnessed.places.iter().map(|(frame, _)| place(frame));
            for key in places.chain([identity.clone()]) {
                groups.union(*first_with.entry((ruling.verdict == Verdict::Benign, key)).or_insert(index), index);
            }
        }
        let mut findings: Vec<Finding> = Vec::new();
        let mut positions = FxHashMap::default();
        for (index, (witnessed, ruling, count, identity)) in ruled.iter().enumerate() {
            let position = *positions.entry(groups.find(index)).or_insert(findings.len());
            let first_seen_ms = witnessed.first_seen.as_millis() as u64;
            match findings.get_mut(position) {
                Some(finding) => {
                    finding.count += count;
                    finding.first_seen_ms = finding.first_seen_ms.min(first_seen_ms);
                }
                None => findings.push(Finding {
                    id: id(identity, ruling.verdict),
                    kind: ruling.kind,
                    verdict: ruling.verdict,
                    reason: ruling.reason.to_owned(),
                    count: *count,
                    first_seen_ms,
                    variable: witnessed.variable.clone(),
                    storage: Some(witnessed.storage.clone()),
                    events: witnessed.events.to_vec(),
                    related: Vec::new(),
                    fix: None,
                    stuck: Vec::new(),
                }),
            }
        }
        findings
    }
}

fn file_name(path: &str) -> std::borrow::Cow<'_, str> {
    Path::new(path).file_name().unwrap_or_default().to_string_lossy()
}

fn place(frame: &Frame) -> String {
    match frame.file.as_ref().zip(frame.line) {
        Some((file, line)) => format!("{file}:{line}"),
        None => format!("{}+{}", frame.module, frame.address),
    }
}

/// Names the bug by what does not depend on which of its accesses happened to collide.
fn identity(witnessed: &Witnessed) -> String {
    let writers = witnessed.places.iter().zip(&witnessed.events).filter(|(_, event)| event.action == Action::Write);
    match (&witnessed.variable, &witnessed.storage) {
        (Some(name), Storage::Global { module, .. }) => format!("global {} {name}", file_name(module)),
        (Some(name), _) => format!("field {name}"),
        // Any element of an array could be the one that collided.
        (None, Storage::Global { module, address, .. })
            if witnessed.sides.iter().any(|side| side.access.operand.is_fixed()) =>
        {
            format!("global {} {address}", file_name(module))
        }
        (None, _) => {
            format!("written by {}", writers.map(|((_, function), _)| function.as_str()).min().unwrap_or_default())
        }
    }
}

/// FNV-1a, because the id must not change with the version of a hash table's function.
fn id(identity: &str, verdict: Verdict) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(identity.as_bytes());
    // One variable can have both a bug and a harmless race.
    hasher.write_u8((verdict == Verdict::Benign).into());
    format!("{:012x}", hasher.finish() >> 16)
}
