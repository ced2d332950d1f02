//! The SQLite file. A commit is on the disk when it returns, and the daemon and the `findings` commands can have the
//! file open together.

use std::collections::BTreeMap;
use std::fs::{DirBuilder, File};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use racewatch_model::report::{Finding, Verdict};
use racewatch_model::{BuildId, Lesson, Sample};
use rusqlite::{Connection, OpenFlags, OptionalExtension, Params, TransactionBehavior};
use serde::de::DeserializeOwned;
use serde_json::to_string as json;

use crate::{Error, Index, Key, ServiceState, Sighting, Summary, schema};

pub const FILE_NAME: &str = "racewatch.db";
const LOCK_PATIENCE: Duration = Duration::from_secs(3);
/// The daemon keeps a summary of each in memory.
const MAX_FINDINGS: u32 = 20_000;
const HISTORY_SECONDS: u64 = 24 * 3600;

/// Changes that are stored together or not at all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Batch {
    pub sightings: BTreeMap<Key, Vec<Sighting>>,
    pub services: BTreeMap<String, ServiceState>,
    /// By service and build. Each list replaces the one that is stored.
    pub lessons: BTreeMap<(String, BuildId), Vec<Lesson>>,
    pub samples: BTreeMap<String, Sample>,
}

pub struct Database(Connection);

impl Database {
    /// Makes the folder and the file if they are not there, for their owner alone.
    pub fn create(state_dir: &Path) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(state_dir)?;
        match File::options().write(true).create_new(true).mode(0o600).open(state_dir.join(FILE_NAME)).map(drop) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
            _ => Self::open(state_dir),
        }
    }

    pub fn open(state_dir: &Path) -> Result<Self, Error> {
        // SQLite would take a relative path that starts with `file:` for a URI.
        let path = std::path::absolute(state_dir.join(FILE_NAME))?;
        if !path.try_exists()? {
            return Err(Error::Missing);
        }
        let mut connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(LOCK_PATIENCE)?;
        schema::migrate(&mut connection, schema::STEPS)?;
        connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA temp_store = MEMORY")?;
        Ok(Self(connection))
    }

    /// Changes whenever another process has written.
    pub(crate) fn foreign_writes(&self) -> Result<i64, Error> {
        Ok(self.0.query_row("PRAGMA data_version", [], |row| row.get(0))?)
    }

    pub fn index(&self) -> Result<Index, Error> {
        let mut index = Index::default();
        let transaction = self.0.unchecked_transaction()?;
        for row in
            transaction.prepare("SELECT service, id, summary FROM findings")?.query_map([], |row| row.try_into())?
        {
            let (service, id, summary): (_, _, String) = row?;
            index.summaries.insert(Key { service, id }, serde_json::from_str(&summary)?);
        }
        for row in transaction.prepare("SELECT name, state FROM services")?.query_map([], |row| row.try_into())? {
            let (name, state): (_, String) = row?;
            index.services.insert(name, serde_json::from_str(&state)?);
        }
        index.mutes =
            transaction.prepare("SELECT id FROM mutes")?.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok(index)
    }

    pub fn finding(&self, key: &Key) -> Result<Option<Finding>, Error> {
        read(&self.0, "SELECT finding FROM findings WHERE service = ? AND id = ?", [&key.service, &key.id])
    }

    pub fn lessons(&self, service: &str, build_id: &str) -> Result<Vec<Lesson>, Error> {
        let query = "SELECT lessons FROM lessons WHERE service = ? AND build_id = ?";
        Ok(read(&self.0, query, [service, build_id])?.unwrap_or_default())
    }

    /// Oldest first. For all services together, costs and budgets are means and candidates are sums.
    pub fn history(&self, service: Option<&str>) -> Result<Vec<Sample>, Error> {
        let mut statement = self.0.prepare(
            "SELECT time, avg(cost_percent), avg(budget_percent), sum(candidates), sum(candidates_tested)
             FROM history WHERE ?1 IS NULL OR service = ?1 GROUP BY time ORDER BY time",
        )?;
        let samples = statement.query_map([service], |row| {
            let count = |column| row.get(column).map(i64::unsigned_abs);
            let (cost_percent, budget_percent) = (row.get(1)?, row.get(2)?);
            Ok(Sample {
                time: count(0)?,
                cost_percent,
                budget_percent,
                candidates: count(3)?,
                candidates_tested: count(4)?,
            })
        })?;
        Ok(samples.collect::<Result<_, _>>()?)
    }

    /// A mute holds for every service, and outlasts the finding.
    pub fn set_muted(&mut self, ids: &[String], is_muted: bool) -> Result<(), Error> {
        let change = if is_muted { "INSERT OR IGNORE INTO mutes VALUES (?)" } else { "DELETE FROM mutes WHERE id = ?" };
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        ids.iter().try_for_each(|id| transaction.execute(change, [id]).map(drop))?;
        Ok(transaction.commit()?)
    }

    /// Returns the findings that had to go, to keep the contents within `max_bytes`.
    pub fn write(&mut self, batch: &Batch, max_bytes: u64) -> Result<Vec<Key>, Error> {
        let transaction = self.0.transaction_with_behavior(TransactionBehavior::Immediate)?;
        for (key, sightings) in &batch.sightings {
            sightings.iter().try_for_each(|sighting| write_sighting(&transaction, key, sighting))?;
        }
        for (name, state) in &batch.services {
            transaction.execute("REPLACE INTO services VALUES (?, ?)", (name, json(state)?))?;
        }
        for ((service, build_id), lessons) in &batch.lessons {
            transaction.execute("REPLACE INTO lessons VALUES (?, ?, ?)", (service, &build_id.0, json(lessons)?))?;
        }
        for (service, sample) in &batch.samples {
            let Sample { time, cost_percent, budget_percent, candidates, candidates_tested } = *sample;
            let row = (time as i64, service, cost_percent, budget_percent, candidates as i64, candidates_tested as i64);
            transaction.execute("REPLACE INTO history VALUES (?, ?, ?, ?, ?, ?)", row)?;
            transaction.execute("DELETE FROM history WHERE time < ?", [time.saturating_sub(HISTORY_SECONDS) as i64])?;
        }
        let evicted = evict(&transaction, max_bytes)?;
        transaction.commit()?;
        Ok(evicted)
    }
}

fn read<T: DeserializeOwned>(connection: &Connection, query: &str, key: impl Params) -> Result<Option<T>, Error> {
    let text: Option<String> = connection.query_row(query, key, |row| row.get(0)).optional()?;
    Ok(text.map(|text| serde_json::from_str(&text)).transpose()?)
}

fn write_sighting(connection: &Connection, key: &Key, sighting: &Sighting) -> Result<(), Error> {
    let query = "SELECT summary FROM findings WHERE service = ? AND id = ?";
    let mut known: Option<Summary> = read(connection, query, [&key.service, &key.id])?;
    let replaces = known.as_mut().is_none_or(|summary| summary.absorb(sighting));
    let summary = known.unwrap_or_else(|| Summary::of(sighting));
    let gravity = match summary.verdict {
        Verdict::Confirmed if !summary.is_withdrawn => 2,
        Verdict::Suspected if !summary.is_withdrawn => 1,
        _ => 0,
    };
    let evidence = replaces.then(|| json(&sighting.finding)).transpose()?;
    connection.execute(
        "REPLACE INTO findings VALUES (?1, ?2, ?3, ?4, ?5,
             coalesce(?6, (SELECT finding FROM findings WHERE service = ?1 AND id = ?2)))",
        (&key.service, &key.id, gravity, summary.last_seen as i64, json(&summary)?, evidence),
    )?;
    Ok(())
}

/// What can be learned again goes first, oldest first. Then findings go, the least grave and the longest unseen first.
/// A service that has over half of all loses its own, so that a flood from one pushes out no other's.
fn evict(connection: &Connection, max_bytes: u64) -> Result<Vec<Key>, Error> {
    let number = |query| connection.query_row(query, [], |row| row.get(0)).map(i64::unsigned_abs);
    let used = "SELECT (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    let expendable = [
        "DELETE FROM lessons WHERE rowid = (SELECT min(rowid) FROM lessons)",
        "DELETE FROM history WHERE time = (SELECT min(time) FROM history)",
    ];
    for deletion in expendable {
        while number(used)? > max_bytes && connection.execute(deletion, [])? > 0 {}
    }
    let least = "DELETE FROM findings WHERE rowid = (
                     SELECT rowid FROM findings
                     WHERE service = coalesce((SELECT service FROM findings GROUP BY 1 HAVING 2 * count(*) > ?1), service)
                     ORDER BY gravity, last_seen LIMIT 1)
                 RETURNING service, id";
    let (mut left, mut evicted) = (number("SELECT count(*) FROM findings")?, Vec::new());
    while left > MAX_FINDINGS.into() || left > 0 && number(used)? > max_bytes {
        evicted
            .push(connection.query_row(least, [left as i64], |row| Ok(Key { service: row.get(0)?, id: row.get(1)? }))?);
        left -= 1;
    }
    Ok(evicted)
}
