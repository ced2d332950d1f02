//! What the fleet has learned about each build. Of two lessons on one pair the worthier stands, in whatever order and
//! however often they come.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use racewatch_daemon::fleet::wire::{MAX_NOTES, Note, Page};
use racewatch_daemon::lock;
use racewatch_model::Standing;

use crate::replica::COMMIT_DELAY;
use crate::sql::{Connection, sql};

/// Each is stored as its index here.
const STANDINGS: [Standing; 5] =
    [Standing::Open, Standing::NeverShared, Standing::Ordered, Standing::NearMiss, Standing::Reported];
const FORGOTTEN_AFTER: u64 = 120_000;
const ROWS_AT_ONCE: usize = 500;

/// One build's lessons as they were at one time, each with when it last changed.
#[derive(Default)]
pub struct Volume {
    read: u64,
    notes: BTreeMap<(u64, u64), (Note, u64)>,
}

#[derive(Default)]
pub struct Library(Mutex<HashMap<String, (u64, Arc<Volume>)>>);

impl Library {
    /// While one request reads a volume again, the others make do with the old one.
    pub fn volume(&self, connection: &mut dyn Connection, build: &str, now: u64, max_age: u64) -> Result<Arc<Volume>> {
        match lock(&self.0).get_mut(build) {
            Some((asked, volume)) if now < *asked + max_age => return Ok(volume.clone()),
            Some((asked, _)) => *asked = now,
            None => {}
        }
        let query = "SELECT write_at, other_at, standing, tries, changed FROM hive_lessons
                     WHERE build = $1 ORDER BY worth DESC LIMIT $2";
        let mut volume = Volume { read: now, notes: BTreeMap::new() };
        for row in sql!(connection, query, build, MAX_NOTES as u64)? {
            let standing = *STANDINGS.get(row.number(2)? as usize).context("a lesson has an unknown standing")?;
            let note = Note(row.number(0)?, row.number(1)?, standing, row.number(3)?.try_into()?);
            volume.notes.insert(note.pair(), (note, row.number(4)?));
        }
        let volume = Arc::new(volume);
        lock(&self.0).insert(build.into(), (now, volume.clone()));
        Ok(volume)
    }

    pub fn forget_the_stale(&self, now: u64) {
        lock(&self.0).retain(|_, (asked, _)| now.abs_diff(*asked) < FORGOTTEN_AFTER);
    }
}

impl Volume {
    /// What has changed since `cursor`.
    pub fn page(&self, cursor: u64) -> Page {
        let notes = self.notes.values().filter(|(_, changed)| *changed >= cursor).map(|(note, _)| *note).collect();
        Page { cursor: self.read.saturating_sub(COMMIT_DELAY), notes }
    }

    /// Rows are written in one order, so that no two transactions can wait for each other.
    pub fn write(&self, connection: &mut dyn Connection, build: &str, notes: &[Note], now: u64) -> Result<()> {
        let is_news = |note: &&Note| self.notes.get(&note.pair()).is_none_or(|(known, _)| known.worth() < note.worth());
        let mut news: Vec<_> = notes.iter().filter(is_news).collect();
        news.sort_by_key(|note| (note.pair(), std::cmp::Reverse(note.worth())));
        news.dedup_by_key(|note| note.pair());
        for rows in news.chunks(ROWS_AT_ONCE) {
            let mut values = String::new();
            for note @ &&Note(write, other, standing, tries) in rows {
                let standing = STANDINGS.iter().take_while(|it| **it != standing).count();
                write!(values, ",($1, {write}, {other}, {standing}, {tries}, {}, $2)", note.worth())?;
            }
            let statement = format!(
                "INSERT INTO hive_lessons VALUES {} ON CONFLICT (build, write_at, other_at) DO UPDATE
                 SET standing = excluded.standing, tries = excluded.tries, worth = excluded.worth, changed = $2
                 WHERE excluded.worth > hive_lessons.worth",
                &values[1..]
            );
            sql!(connection, statement, build, now)?;
        }
        Ok(())
    }
}
