//! What one server holds: the database, and copies of those parts of it that every answer needs.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use hyper::StatusCode;
use racewatch_daemon::fleet::wire::{self, Mutes, Muting};
use racewatch_daemon::lock;

use crate::access::{Rates, Tokens};
use crate::lessons::Library;
use crate::metrics::Counters;
use crate::roster::{Member, Roster};
use crate::sql::{Connection, Database, sql};
use crate::view::Variant;
use crate::{Refusal, schema};

/// A row may show this many milliseconds after the time that it bears.
pub const COMMIT_DELAY: u64 = 3000;
const HOSTS_AT_ONCE: u64 = 2000;
/// Hosts come back at the pace that makes this many dispatches a second, within these bounds.
const DISPATCH_RATE: u64 = 150;
pub const PACE: (u64, u64) = (5, 60);
/// For this many milliseconds after leases have changed, a small fleet comes back every second.
const SETTLING: u64 = 3000;

pub struct Replica {
    pub(crate) database: Database,
    pub(crate) tokens: Mutex<Tokens>,
    pub(crate) rates: Mutex<Rates>,
    pub(crate) roster: Mutex<Roster>,
    pub(crate) lessons: Library,
    pub(crate) mutes: Mutex<Arc<Mutes>>,
    /// As last read, so that alerts go on while the database is away.
    pub(crate) variants: Mutex<Arc<Vec<Variant>>>,
    pub(crate) counters: Counters,
    pub(crate) is_healthy: AtomicBool,
    began: Instant,
    /// What the database's clock read when this replica began.
    epoch: AtomicU64,
    renewed: AtomicU64,
}

impl Replica {
    /// Brings the tables up to date, and reads them. `database` is a path or a URL.
    pub fn open(database: &str, ca_file: Option<&Path>) -> Result<Self> {
        let database = Database::new(database, ca_file).context("--database")?;
        let (tokens, rates, roster, lessons, mutes, variants, counters, epoch, renewed) = Default::default();
        let (is_healthy, began) = (true.into(), Instant::now());
        let replica = Self {
            database,
            tokens,
            rates,
            roster,
            lessons,
            mutes,
            variants,
            counters,
            is_healthy,
            began,
            epoch,
            renewed,
        };
        let opened = schema::migrate(&replica.database).and_then(|()| replica.renew());
        opened.with_context(|| format!("cannot use the database {}", replica.database.name()))?;
        Ok(replica)
    }

    /// In milliseconds.
    pub fn uptime(&self) -> u64 {
        self.began.elapsed().as_millis() as u64
    }

    /// In Unix milliseconds. Replicas agree on it, whatever their own clocks say.
    pub fn now(&self) -> u64 {
        self.epoch.load(Relaxed) + self.uptime()
    }

    /// How many seconds hosts are to wait between two dispatches.
    pub fn pace(&self) -> u64 {
        let roster = lock(&self.roster);
        let quickest = if self.now() < roster.stirred + SETTLING { 1 } else { PACE.0 };
        (roster.len() as u64 / DISPATCH_RATE).clamp(quickest, PACE.1)
    }

    /// Takes in what other replicas have written.
    pub fn renew(&self) -> Result<()> {
        lock(&self.rates).forget_the_rested(self.uptime());
        self.database.with(|connection| {
            let Some(clock) = sql!(connection, connection.dialect().now)?.pop() else { return Ok(()) };
            let now = clock.number(0)?;
            self.epoch.store(now.saturating_sub(self.uptime()), Relaxed);
            self.read_hosts(connection, self.renewed.load(Relaxed).min(now).saturating_sub(COMMIT_DELAY))?;
            self.renewed.store(now, Relaxed);
            lock(&self.roster).expire(now);
            self.lessons.forget_the_stale(now);
            self.read_mutes(connection)
        })
    }

    fn read_hosts(&self, connection: &mut dyn Connection, since: u64) -> Result<()> {
        let query = "SELECT name, stamp, seen, expires, services FROM hive_hosts
                     WHERE seen >= $1 AND name > $2 ORDER BY name LIMIT $3";
        let mut host = String::new();
        loop {
            let rows = sql!(connection, query, since, &host, HOSTS_AT_ONCE)?;
            for row in &rows {
                host = row.text(0)?;
                let (stamp, seen, expires) = (row.number(1)?, row.number(2)?, row.number(3)?);
                if lock(&self.roster).is_behind(&host, stamp, seen) {
                    let member = Member { stamp, seen, expires, services: row.json(4)?, bytes: row.bytes(4)?.len() };
                    lock(&self.roster).enter(&host, member.into());
                }
            }
            if (rows.len() as u64) < HOSTS_AT_ONCE {
                return Ok(());
            }
        }
    }

    pub fn read_mutes(&self, connection: &mut dyn Connection) -> Result<()> {
        let with_aliases = "SELECT id FROM hive_mutes
                            UNION SELECT it.id FROM hive_mutes JOIN hive_variants AS it ON bug = hive_mutes.id";
        let rows = sql!(connection, with_aliases)?;
        let ids: BTreeSet<_> = rows.iter().map(|row| row.text(0)).collect::<Result<_>>()?;
        *lock(&self.mutes) = Arc::new(Mutes { version: wire::digest(&serde_json::to_vec(&ids)?), ids });
        Ok(())
    }

    /// A mute holds for every service, and outlasts the finding. An id may be a stripped host's.
    pub fn mute(&self, Muting { ids, is_muted }: &Muting) -> Result<()> {
        self.database.transaction(|connection| {
            connection.script(connection.dialect().exclude_replicas)?;
            for id in ids {
                let known = "SELECT id FROM hive_variants WHERE $1 IN (id, bug)
                             UNION SELECT id FROM hive_mutes WHERE id = $1";
                if !crate::check::is_finding_id(id) || sql!(connection, known, id)?.is_empty() {
                    return Err(Refusal(StatusCode::NOT_FOUND, racewatch_store::unknown_id(id)).into());
                }
            }
            let change = match is_muted {
                true => {
                    "INSERT INTO hive_mutes SELECT DISTINCT bug FROM hive_variants WHERE $1 IN (id, bug)
                         ON CONFLICT DO NOTHING"
                }
                false => {
                    "WITH bugs AS (SELECT $1 UNION SELECT bug FROM hive_variants WHERE id = $1)
                          DELETE FROM hive_mutes WHERE id IN (
                              SELECT * FROM bugs UNION SELECT id FROM hive_variants WHERE bug IN (SELECT * FROM bugs)
                          )"
                }
            };
            ids.iter().try_for_each(|id| sql!(connection, change, id).map(drop))?;
            if sql!(connection, "SELECT id FROM hive_mutes")?.len() > wire::MAX_MUTES {
                let sentence = format!("A hive keeps up to {} mutes; undo some.", wire::MAX_MUTES);
                return Err(Refusal::bad(sentence).into());
            }
            Ok(())
        })?;
        self.database.with(|connection| self.read_mutes(connection))
    }
}
