//! One file, for a hive on one machine.

use std::borrow::Cow;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use rusqlite::types::ValueRef;
use rusqlite::{OpenFlags, params_from_iter};

use super::{Cell, Connection, Dialect, Param, Row};

/// "HIVE"
const APPLICATION_ID: i32 = 0x4849_5645;

pub fn open(path: &Path) -> Result<rusqlite::Connection> {
    // Closing any descriptor of a file drops the process's locks on it, so one that exists is left to SQLite.
    if !path.try_exists()? {
        path.parent().map(|folder| DirBuilder::new().recursive(true).mode(0o700).create(folder)).transpose()?;
        File::options().append(true).create(true).mode(0o600).open(path)?;
    }
    let connection = rusqlite::Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    connection.busy_timeout(Duration::from_secs(20))?;
    connection.set_prepared_statement_cache_capacity(64);
    let header = "SELECT application_id, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id";
    let header: (i32, u32) = connection.query_row(header, [], |row| row.try_into())?;
    if header.0 != APPLICATION_ID {
        ensure!(header == (0, 0), "this is a daemon's database or another program's; give the hive a file of its own");
        connection.pragma_update(None, "application_id", APPLICATION_ID)?;
    }
    connection.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA temp_store = MEMORY")?;
    Ok(connection)
}

impl Connection for rusqlite::Connection {
    fn query(&mut self, statement: Cow<'static, str>, params: &[Param]) -> Result<Vec<Row>> {
        // SQLite would number `$2` and `$1` in the order in which they appear.
        let text = statement.replace('$', "?");
        let (mut kept, mut passing);
        let prepared = match statement {
            Cow::Borrowed(_) => {
                kept = self.prepare_cached(&text)?;
                &mut *kept
            }
            Cow::Owned(_) => {
                passing = self.prepare(&text)?;
                &mut passing
            }
        };
        let values = params.iter().map(|param| match *param {
            Param::Number(number) => ValueRef::Integer(number as i64),
            Param::Text(text) => text.into(),
            Param::Bytes(bytes) => bytes.into(),
        });
        let columns = prepared.column_count();
        let cell = |value: ValueRef| match value {
            ValueRef::Integer(number) => Ok(Cell::Number(number)),
            ValueRef::Text(bytes) | ValueRef::Blob(bytes) => Ok(Cell::Bytes(bytes.into())),
            other => bail!("a column holds a {}", other.data_type()),
        };
        let row = |row: &rusqlite::Row| (0..columns).map(|n| cell(row.get_ref(n)?)).collect::<Result<_>>().map(Row);
        prepared.query_and_then(params_from_iter(values), row)?.collect()
    }

    fn script(&mut self, statements: &str) -> Result<()> {
        Ok(self.execute_batch(statements)?)
    }

    fn dialect(&self) -> &'static Dialect {
        &Dialect {
            begin: "BEGIN IMMEDIATE",
            exclude_replicas: "",
            now: "SELECT CAST((julianday('now') - 2440587.5) * 86400000 AS BIGINT)",
        }
    }
}
