//! The stored format. Whatever a release has stored must open in every later one, so never edit a step: add one.
//!
//! The times of sightings and history are Unix seconds. All others are milliseconds by the database's clock.

use anyhow::{Result, ensure};

use crate::sql::{Database, sql};

/// The step at index `n` turns format `n` into format `n + 1`.
///
/// A `variant` of a finding is one verdict in one set of builds. Its `bug` is the id that operators see: the host's
/// `id`, until debug files give a better one. A host has one row of `sightings` for each finding, and a further one,
/// with a later `first_seen`, if it has lost its own store and counts afresh.
const STEPS: &[&str] = &["
    CREATE TABLE hive_hosts (
        name TEXT PRIMARY KEY, stamp BIGINT NOT NULL, missed BIGINT NOT NULL, seen BIGINT NOT NULL,
        expires BIGINT NOT NULL, services TEXT NOT NULL
    );
    CREATE TABLE hive_sightings (
        service TEXT, id TEXT, host TEXT, first_seen BIGINT, variant TEXT NOT NULL, last_seen BIGINT NOT NULL,
        occurrences BIGINT NOT NULL, stands BIGINT NOT NULL, PRIMARY KEY (id, service, host, first_seen)
    );
    CREATE TABLE hive_variants (
        service TEXT, id TEXT, variant TEXT, bug TEXT NOT NULL, builds TEXT NOT NULL, kind TEXT NOT NULL,
        verdict TEXT NOT NULL, added BIGINT NOT NULL, weight BIGINT NOT NULL, is_stripped BIGINT NOT NULL,
        due BIGINT NOT NULL, finding TEXT NOT NULL, explained TEXT NOT NULL, PRIMARY KEY (id, service, variant)
    );
    CREATE INDEX hive_variants_bug ON hive_variants (bug);
    CREATE INDEX hive_variants_due ON hive_variants (due);
    CREATE TABLE hive_lessons (
        build TEXT, write_at BIGINT, other_at BIGINT, standing BIGINT NOT NULL, tries BIGINT NOT NULL,
        worth BIGINT NOT NULL, changed BIGINT NOT NULL, PRIMARY KEY (build, write_at, other_at)
    );
    CREATE TABLE hive_mutes (id TEXT PRIMARY KEY);
    CREATE TABLE hive_history (
        time BIGINT, service TEXT, cost_ppm BIGINT NOT NULL, budget_ppm BIGINT NOT NULL, candidates BIGINT NOT NULL,
        candidates_tested BIGINT NOT NULL, PRIMARY KEY (time, service)
    );
    CREATE TABLE hive_debug_files (
        build TEXT, has_code BIGINT, has_debug_info BIGINT, digest TEXT NOT NULL, pieces BIGINT NOT NULL,
        used BIGINT NOT NULL, PRIMARY KEY (build, has_code, has_debug_info)
    );
    CREATE TABLE hive_debug_pieces (
        digest TEXT, piece BIGINT, added BIGINT NOT NULL, bytes BYTEA NOT NULL, PRIMARY KEY (digest, piece)
    );
"];

/// Any number of replicas may do this at once. All steps take effect together or not at all.
pub fn migrate(database: &Database) -> Result<()> {
    database.transaction(|connection| {
        connection.script(connection.dialect().exclude_replicas)?;
        connection.script("CREATE TABLE IF NOT EXISTS hive_steps (step BIGINT PRIMARY KEY)")?;
        let (format, known) = (sql!(connection, "SELECT step FROM hive_steps")?.len(), STEPS.len());
        ensure!(format <= known, "it has format {format} and this racewatch reads up to {known}; upgrade racewatch");
        for (step, statements) in STEPS.iter().enumerate().skip(format) {
            connection.script(statements)?;
            sql!(connection, "INSERT INTO hive_steps VALUES ($1)", step as u64)?;
        }
        Ok(())
    })
}
