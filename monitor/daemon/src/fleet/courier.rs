//! Decides what to tell the hive and when, and how much of its answer to believe.
//!
//! Nothing is queued. The archive has the truth, and the courier only remembers which parts of it the hive has
//! acknowledged, so a hive may be away for any length of time, and a daemon that restarts just tells everything again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use racewatch_model::report::{Coverage, Finding};
use racewatch_model::{BuildId, Lease, Lesson};
use racewatch_store::{Archive, Build, Index, Key, Summary};

use super::HiveConfig;
use super::notebook::{Bookmarks, Notebook};
use super::wire::{self, Answer, Dispatch, Presence, Tally};

const FIRST_RETRY: Duration = Duration::from_secs(1);
const SHORTEST_PACE: Duration = Duration::from_secs(1);
/// After this many failures in a row, the host's part has been given to others.
const LEASE_PATIENCE: u32 = 3;
/// The findings of one dispatch stop at this many bytes.
const TALLY_BYTES: usize = 1 << 20;
/// Each build counts as at least this many bytes.
const BUILD_BYTES: usize = 150;
const BLIND_SENTENCES: usize = 4;
const LONGEST_TEXT: usize = 500;

pub struct Courier {
    pub config: HiveConfig,
    stamp: u64,
    acknowledged: u64,
    delivered: BTreeMap<Key, Summary>,
    wanted: BTreeSet<Key>,
    notebook: Notebook,
    leases: BTreeMap<String, BTreeMap<BuildId, Lease>>,
    mutes: String,
    failures: u32,
    /// Why the last dispatch failed.
    pub trouble: Option<String>,
}

impl Courier {
    pub fn new(config: HiveConfig) -> Self {
        let (delivered, wanted, notebook, leases, mutes) = Default::default();
        let (stamp, acknowledged, failures, trouble) = (0, 0, 0, None);
        Self { config, stamp, acknowledged, delivered, wanted, notebook, leases, mutes, failures, trouble }
    }

    pub fn is_in_touch(&self) -> bool {
        self.acknowledged > 0 && self.trouble.is_none()
    }

    pub fn learn(&mut self, lessons: &[Lesson]) {
        self.notebook.write(lessons);
    }

    pub fn undelivered<'a>(&self, index: &'a Index) -> impl Iterator<Item = (&'a Key, &'a Summary)> {
        index.summaries.iter().filter(|(key, summary)| self.delivered.get(key) != Some(summary))
    }

    /// `services` says of each whether it is being watched.
    pub fn compose(&mut self, archive: &mut Archive, services: &[(&str, bool)], unix_ms: u64) -> Dispatch {
        self.stamp = unix_ms.max(self.stamp + 1);
        let services = presences(archive.index(), services);
        let running = services.iter().flat_map(|it| &it.builds).map(|build| BuildId(build.id.clone())).collect();
        Dispatch {
            host: self.config.host.clone(),
            stamp: self.stamp,
            previous: self.acknowledged,
            interval: self.config.interval.as_secs(),
            findings: self.tallies(archive),
            builds: self.notebook.pages(running),
            services,
            mutes: self.mutes.clone(),
        }
    }

    /// What the hive has never heard of goes first, and then the gravest.
    fn tallies(&mut self, archive: &mut Archive) -> Vec<Tally> {
        let index = archive.index();
        self.delivered.retain(|key, _| index.summaries.contains_key(key));
        let mut due: Vec<_> = self.undelivered(index).collect();
        due.sort_by_key(|(key, summary)| (self.delivered.contains_key(key), Reverse(summary.verdict)));
        let due: Vec<_> = due.into_iter().take(wire::MAX_TALLIES).map(|(key, it)| (key.clone(), it.clone())).collect();
        let (mut tallies, mut bytes) = (Vec::new(), 0);
        for (key, summary) in due {
            let evidence = self.wanted.contains(&key).then(|| archive.finding(&key)).flatten().map(fitted);
            let tally = Tally { key, summary, evidence };
            bytes += size(&tally);
            if bytes > TALLY_BYTES && !tallies.is_empty() {
                break;
            }
            tallies.push(tally);
        }
        tallies
    }

    /// Returns how long to wait before the next dispatch.
    pub fn answered(&mut self, sent: &Dispatch, answer: Answer, archive: &mut Archive) -> Duration {
        (self.acknowledged, self.failures, self.trouble, self.leases) = (sent.stamp, 0, None, answer.leases);
        if answer.has_forgotten {
            self.delivered.clear();
            self.notebook.send_again();
        }
        self.notebook.exchanged(&sent.builds, answer.builds);
        // Evidence is sent once for each asking, so a hive that asks for ever gets it at the usual pace.
        let mut has_more = false;
        for Tally { key, summary, .. } in &sent.findings {
            if answer.wanted.contains(key) {
                has_more |= self.wanted.insert(key.clone());
            } else {
                self.wanted.remove(key);
                let is_new = self.delivered.insert(key.clone(), summary.clone()).is_none();
                has_more |= is_new && !answer.has_forgotten;
            }
        }
        has_more &= self
            .undelivered(archive.index())
            .any(|(key, _)| self.wanted.contains(key) || !self.delivered.contains_key(key));
        if let Some(mutes) = answer.mutes {
            self.mutes = clipped(&mutes.version);
            let accepted = if self.config.accepts_mutes { wire::MAX_MUTES } else { 0 };
            archive.mute_for_fleet(mutes.ids.into_iter().take(accepted).collect());
        }
        let pace = Duration::from_secs(answer.pace).max(SHORTEST_PACE).min(self.config.interval);
        if has_more { Duration::ZERO } else { pace }
    }

    /// Returns how long to wait before the next try.
    pub fn failed(&mut self, cause: String) -> Duration {
        (self.trouble, self.failures) = (Some(cause), self.failures.saturating_add(1));
        if self.failures >= LEASE_PATIENCE {
            self.leases.clear();
        }
        (FIRST_RETRY * (1 << (self.failures - 1).min(16))).min(self.config.interval)
    }

    /// A worker's leases, and the fleet's lessons that it has not had.
    pub fn counsel(
        &self,
        service: &str,
        index: &Index,
        bookmarks: &mut Bookmarks,
    ) -> (BTreeMap<BuildId, Lease>, Vec<Lesson>) {
        let builds = index.services.get(service).into_iter().flat_map(|state| state.running.builds());
        let ids: Vec<_> = builds.map(|build| BuildId(build.id)).collect();
        let leases = ids.iter().filter_map(|id| Some((id.clone(), *self.leases.get(service)?.get(id)?))).collect();
        (leases, ids.iter().flat_map(|id| self.notebook.read(id, bookmarks)).collect())
    }
}

/// Those with few builds are served first, so one that maps files without end crowds out no other.
fn presences(index: &Index, services: &[(&str, bool)]) -> Vec<Presence> {
    let known = services.iter().filter_map(|&(name, is_watching)| Some((name, is_watching, index.services.get(name)?)));
    let mut known: Vec<_> = known.take(wire::MAX_SERVICES).collect();
    known.sort_by_cached_key(|(.., state)| state.running.builds().count());
    let (mut room, mut presences) = (wire::MAX_BUILDS * BUILD_BYTES, Vec::new());
    for (served, &(name, is_watching, state)) in known.iter().enumerate() {
        let kept_for_others = room - room / (known.len() - served);
        let fits = |build: &Build| {
            let left = room.checked_sub(size(build).max(BUILD_BYTES)).filter(|left| *left >= kept_for_others);
            left.map(|left| room = left).is_some()
        };
        let builds = state.running.builds().filter(fits).collect();
        let blind = state.coverage.blind.iter().take(BLIND_SENTENCES).map(|it| clipped(it)).collect();
        let coverage = Coverage { blind, ..state.coverage.clone() };
        presences.push(Presence { name: name.into(), builds, is_watching, coverage });
    }
    presences
}

fn size(value: &impl serde::Serialize) -> usize {
    serde_json::to_vec(value).map_or(0, |bytes| bytes.len())
}

fn clipped(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).collect()
}

/// A finding that the hive refused would hold up all others, so one that is too large loses its least needed parts.
fn fitted(mut finding: Finding) -> Finding {
    let cuts: [fn(&mut Finding); 5] = [
        |it| {
            let frames = it.events.iter_mut().flat_map(|event| &mut event.stack);
            let texts = frames.map(|frame| &mut frame.function).chain([&mut it.variable, &mut it.fix]);
            texts.flatten().chain([&mut it.reason]).for_each(|text| *text = clipped(text));
        },
        |it| (it.related, it.stuck) = Default::default(),
        |it| it.evidence.clear(),
        |it| it.events.iter_mut().for_each(|event| event.stack.truncate(4)),
        |it| (it.events, it.storage) = Default::default(),
    ];
    for cut in cuts {
        if size(&finding) > wire::MAX_FINDING_BYTES {
            cut(&mut finding);
        }
    }
    finding
}
