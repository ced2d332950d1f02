//! The daemon's memory. While the database cannot be used, news waits here and still counts, so alerts go on; it is
//! written when the database is back.

use std::collections::BTreeSet;
use std::collections::btree_map::Entry;
use std::path::PathBuf;

use racewatch_model::report::{Finding, Report};
use racewatch_model::{BuildId, Lesson, Sample};

use crate::{
    Batch, Build, Database, Error, FILE_NAME, Index, Key, Query, ServiceState, Sighting, Summary, Supersession,
};

/// Counts and progress are written this often, in seconds. A new finding or verdict is written at once.
const SAVE_INTERVAL: u64 = 60;
/// Each retry reads the whole file, so the pause between two doubles up to this many seconds.
const LONGEST_PAUSE: u64 = 64;
const MAX_UNSAVED_FINDINGS: usize = 1000;
const MAX_UNSAVED_CHANGES: usize = 16;
const MAX_UNSAVED_BUILDS: usize = 256;
const MAX_LESSONS_PER_BUILD: usize = 4096;

pub struct Archive {
    state_dir: PathBuf,
    pub max_bytes: u64,
    database: Option<Database>,
    trouble: Option<String>,
    index: Index,
    unsaved: Batch,
    fleet_mutes: BTreeSet<String>,
    is_urgent: bool,
    last_attempt: u64,
    pause: u64,
    has_recovered: bool,
    has_read: bool,
    foreign_writes: Option<i64>,
}

impl Archive {
    pub fn open(state_dir: PathBuf, max_bytes: u64, now: u64) -> Self {
        let mut archive = Self {
            state_dir,
            max_bytes,
            database: None,
            trouble: None,
            index: Index::default(),
            unsaved: Batch::default(),
            fleet_mutes: BTreeSet::new(),
            is_urgent: false,
            last_attempt: now,
            pause: 0,
            has_recovered: false,
            has_read: false,
            foreign_writes: None,
        };
        archive.save(now);
        archive
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    /// Why the database cannot be used.
    pub fn trouble(&self) -> Option<&str> {
        self.trouble.as_deref()
    }

    /// Whether the database has come back since the last call. It may be another, which lacks what was stored before.
    pub fn take_recovery(&mut self) -> bool {
        std::mem::take(&mut self.has_recovered)
    }

    /// Returns whether it is news to an operator: a new finding, verdict or build. None if there was no room for it.
    pub fn record(&mut self, service: &str, mut sighting: Sighting) -> Option<bool> {
        let key = Key { service: service.into(), id: sighting.finding.id.clone() };
        let is_crowded = match self.unsaved.sightings.get(&key) {
            Some(changes) => changes.len() >= MAX_UNSAVED_CHANGES,
            None => self.unsaved.sightings.len() >= MAX_UNSAVED_FINDINGS,
        };
        if is_crowded {
            self.attempt(Self::write);
            self.database.as_ref()?;
        }
        let standing =
            |summary: &Summary| (summary.kind, summary.verdict, summary.is_withdrawn, summary.builds.clone());
        let is_news = match self.index.summaries.entry(key.clone()) {
            Entry::Vacant(vacant) => !vacant.insert(Summary::of(&sighting)).is_withdrawn,
            Entry::Occupied(mut known) => {
                let before = standing(known.get());
                known.get_mut().absorb(&sighting);
                before != standing(known.get())
            }
        };
        self.is_urgent |= is_news;
        if !sighting.is_withdrawal {
            let mute = self.fleet_mutes.get(&key.id).cloned();
            self.change(service, |state| {
                state.running.vouch_for(&sighting.builds, sighting.time);
                state.muted.extend(mute);
            });
        }

        // The first change keeps the time at which the finding was first seen. Later ones that are alike become one.
        let changes = self.unsaved.sightings.entry(key).or_default();
        let nature = |it: &Sighting| (it.finding.verdict, it.is_withdrawal, it.builds.clone());
        if changes.len() > 1
            && let Some(last) = changes.pop_if(|last| nature(last) == nature(&sighting))
        {
            sighting.finding.count = sighting.finding.count.saturating_add(last.finding.count);
        }
        changes.push(sighting);
        Some(is_news)
    }

    pub fn change<T>(&mut self, service: &str, change: impl FnOnce(&mut ServiceState) -> T) -> T {
        let state = self.index.services.entry(service.into()).or_default();
        let guarded = state.guarded.clone();
        let result = change(state);
        self.is_urgent |= state.guarded != guarded;
        self.unsaved.services.insert(service.into(), state.clone());
        result
    }

    /// Replaces the hive's mutes. Those that concern a finding here are stored, to outlast a restart.
    pub fn mute_for_fleet(&mut self, ids: BTreeSet<String>) {
        for service in self.index.services.keys().cloned().collect::<Vec<_>>() {
            let muted = self.index.entries(Some(&service)).filter_map(|entry| ids.get(&entry.key.id).cloned());
            let muted: BTreeSet<_> = muted.collect();
            if muted != self.index.services[&service].muted {
                self.change(&service, |state| state.muted = muted);
                self.is_urgent = true;
            }
        }
        self.fleet_mutes = ids;
    }

    pub fn observe_builds(&mut self, service: &str, loaded: &BTreeSet<Build>, now: u64) -> Supersession {
        let supersession = self.change(service, |state| state.running.observe(loaded, now));
        self.is_urgent |= supersession == Supersession::Some;
        supersession
    }

    pub fn sample(&mut self, service: &str, sample: Sample) {
        self.unsaved.samples.insert(service.into(), sample);
    }

    /// Of a build with very many lessons, those that say the most are kept.
    pub fn learn(&mut self, service: &str, mut lessons: Vec<Lesson>) {
        lessons.sort_by(|a, b| (&a.build_id, b.standing, b.tries).cmp(&(&b.build_id, a.standing, a.tries)));
        for build in lessons.chunk_by(|one, other| one.build_id == other.build_id) {
            if self.unsaved.lessons.len() >= MAX_UNSAVED_BUILDS {
                self.unsaved.lessons.pop_first();
            }
            let kept = build.iter().take(MAX_LESSONS_PER_BUILD).cloned().collect();
            self.unsaved.lessons.insert((service.into(), build[0].build_id.clone()), kept);
        }
    }

    /// What has been learned about the builds that the service runs.
    pub fn lessons(&mut self, service: &str) -> Vec<Lesson> {
        self.attempt(|archive| {
            let mut lessons = Vec::new();
            for Build { id, .. } in archive.index.services.get(service).into_iter().flat_map(|it| it.running.builds()) {
                match (archive.unsaved.lessons.get(&(service.into(), BuildId(id.clone()))), &archive.database) {
                    (Some(unsaved), _) => lessons.extend_from_slice(unsaved),
                    (None, Some(database)) => lessons.extend(database.lessons(service, &id)?),
                    (None, None) => {}
                }
            }
            Ok(lessons)
        })
    }

    pub fn finding(&mut self, key: &Key) -> Option<Finding> {
        self.attempt(|archive| archive.evidence(key))
    }

    fn evidence(&self, key: &Key) -> Result<Option<Finding>, Error> {
        let Some(summary) = self.index.summaries.get(key) else { return Ok(None) };
        let stands = |it: &&Sighting| it.finding.verdict == summary.verdict && it.builds == summary.builds;
        match self.unsaved.sightings.get(key).and_then(|changes| changes.iter().rfind(stands)) {
            Some(sighting) => Ok(Some(sighting.finding.clone())),
            None => self.database.as_ref().map_or(Ok(None), |database| database.finding(key)),
        }
    }

    pub fn report(&mut self, query: Query) -> Report {
        let stored = self.index.report(query, |key| self.evidence(key));
        let mut report = stored.unwrap_or_else(|error| {
            self.fail(error);
            self.report(query)
        });
        report
            .coverage
            .blind
            .extend(self.trouble().map(|trouble| format!("Findings are not being stored: {trouble}.")));
        report
    }

    pub fn history(&mut self, service: Option<&str>) -> Vec<Sample> {
        self.attempt(|archive| archive.database.as_ref().map_or(Ok(Vec::new()), |database| database.history(service)))
    }

    /// Writes what is due, takes in mutes, and tries a failed database again. Call it before findings are shown.
    pub fn tend(&mut self, now: u64) {
        let wait = if self.database.is_some() { SAVE_INTERVAL } else { self.pause };
        if self.is_urgent && self.database.is_some() || now.abs_diff(self.last_attempt) >= wait {
            self.save(now);
        } else {
            self.attempt(Self::refresh);
        }
    }

    pub fn save(&mut self, now: u64) {
        self.last_attempt = now;
        self.attempt(|archive| {
            if archive.database.is_none() {
                let database = Database::create(&archive.state_dir)?;
                // Rows that cannot be read are damage too, and must show before anything is written.
                archive.keep_stored_services(database.index()?);
                (archive.database, archive.foreign_writes) = (Some(database), None);
            }
            archive.write()?;
            archive.refresh()?;
            archive.pause = 0;
            if archive.trouble.take().is_some() {
                tracing::info!("the database works again");
                archive.has_recovered = true;
            }
            Ok(())
        });
    }

    /// While the database has never been read, a service's state starts from nothing, and must not replace the stored one.
    fn keep_stored_services(&mut self, mut stored: Index) {
        for (name, state) in self.unsaved.services.iter_mut().filter(|_| !self.has_read) {
            let ServiceState { guarded, muted, .. } = stored.services.remove(name).unwrap_or_default();
            state.guarded.extend(guarded);
            state.muted.extend(muted);
        }
    }

    fn write(&mut self) -> Result<(), Error> {
        let Some(database) = &mut self.database else { return Ok(()) };
        if self.unsaved != Batch::default() {
            for evicted in database.write(&self.unsaved, self.max_bytes)? {
                self.index.summaries.remove(&evicted);
            }
        }
        (self.unsaved, self.is_urgent) = Default::default();
        Ok(())
    }

    fn refresh(&mut self) -> Result<(), Error> {
        let foreign_writes = self.database.as_ref().map(Database::foreign_writes).transpose()?;
        if self.foreign_writes != foreign_writes {
            self.write()?;
            if let Some(database) = &self.database {
                (self.index, self.foreign_writes, self.has_read) = (database.index()?, foreign_writes, true);
            }
        }
        Ok(())
    }

    fn attempt<T: Default>(&mut self, action: impl FnOnce(&mut Self) -> Result<T, Error>) -> T {
        action(self).map_err(|error| self.fail(error)).unwrap_or_default()
    }

    /// After any error the file is closed, and is checked in full before it is written again.
    fn fail(&mut self, error: Error) {
        let error = format!("{}: {error}", self.state_dir.join(FILE_NAME).display());
        if self.trouble.as_ref() != Some(&error) {
            tracing::error!(?error, "findings are kept in memory only; watching goes on");
        }
        (self.database, self.trouble) = (None, Some(error));
        self.pause = (self.pause * 2).clamp(1, LONGEST_PAUSE);
    }
}
