//! The stored format, and the steps that bring an older one up to date.
//!
//! Whatever a release has stored must open in every later one. So never edit a step: add one, and add a database of
//! the new format to `tests/fixtures`.

use rusqlite::{Connection, TransactionBehavior};

use crate::Error;

/// "RACE"
const APPLICATION_ID: i32 = 0x5241_4345;

/// The step at index `n` turns format `n` into format `n + 1`.
pub(crate) const STEPS: &[&str] = &["
    CREATE TABLE findings (
        service TEXT NOT NULL, id TEXT NOT NULL, gravity INTEGER NOT NULL, last_seen INTEGER NOT NULL,
        summary TEXT NOT NULL, finding TEXT NOT NULL, PRIMARY KEY (service, id)
    ) STRICT;
    CREATE INDEX findings_by_worth ON findings (gravity, last_seen);
    CREATE TABLE mutes (id TEXT NOT NULL PRIMARY KEY) STRICT;
    CREATE TABLE services (name TEXT NOT NULL PRIMARY KEY, state TEXT NOT NULL) STRICT;
    CREATE TABLE lessons (
        service TEXT NOT NULL, build_id TEXT NOT NULL, lessons TEXT NOT NULL, PRIMARY KEY (service, build_id)
    ) STRICT;
    CREATE TABLE history (
        time INTEGER NOT NULL, service TEXT NOT NULL, cost_percent REAL NOT NULL, budget_percent REAL NOT NULL,
        candidates INTEGER NOT NULL, candidates_tested INTEGER NOT NULL, PRIMARY KEY (time, service)
    ) STRICT, WITHOUT ROWID;
"];

/// Writes nothing to a file that is damaged, newer or not ours. All steps take effect together or not at all.
pub(crate) fn migrate(connection: &mut Connection, steps: &[&str]) -> Result<(), Error> {
    let format = format(connection, steps)?;
    let health: String = connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if health != "ok" {
        return Err(Error::Damaged(health.lines().last().unwrap_or_default().to_owned()));
    }
    if format < steps.len() {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Another process may have migrated meanwhile.
        for step in &steps[self::format(&transaction, steps)?..] {
            transaction.execute_batch(step)?;
        }
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", steps.len() as u32)?;
        transaction.commit()?;
    }
    Ok(())
}

fn format(connection: &Connection, steps: &[&str]) -> Result<usize, Error> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    let header: (i32, u32, u32) = connection.query_row(query, [], |row| row.try_into())?;
    let known = steps.len() as u32;
    match header {
        (0, 0, 0) => Ok(0),
        (APPLICATION_ID, found, _) if found > known => Err(Error::Newer { found, known }),
        (APPLICATION_ID, found, _) => Ok(found as usize),
        _ => Err(Error::Foreign),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_a_mute() -> Connection {
        let mut connection = Connection::open_in_memory().unwrap();
        migrate(&mut connection, STEPS).unwrap();
        connection.execute("INSERT INTO mutes VALUES ('abc')", []).unwrap();
        connection
    }

    #[test]
    fn a_later_step_runs_once_and_keeps_the_rows() {
        let mut connection = with_a_mute();
        let steps = [STEPS, &["ALTER TABLE mutes ADD note TEXT DEFAULT 'none'"]].concat();
        migrate(&mut connection, &steps).unwrap();
        migrate(&mut connection, &steps).unwrap();
        let row: (String, String) = connection.query_row("SELECT * FROM mutes", [], |row| row.try_into()).unwrap();
        assert_eq!(row, ("abc".into(), "none".into()));
    }

    #[test]
    fn a_step_that_fails_undoes_those_before_it() {
        let mut connection = with_a_mute();
        assert!(migrate(&mut connection, &[STEPS, &["DELETE FROM mutes", "NONSENSE"]].concat()).is_err());
        assert_eq!(format(&connection, STEPS).unwrap(), STEPS.len());
        assert_eq!(connection.query_row("SELECT count(*) FROM mutes", [], |row| row.get(0)), Ok(1));
    }
}
