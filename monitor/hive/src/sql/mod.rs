//! The little that SQLite and PostgreSQL have in common, and a pool of connections to either.

mod postgres;
mod sqlite;

use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, bail};
use racewatch_daemon::lock;
use serde::de::DeserializeOwned;

use crate::Refusal;

#[derive(Clone, Copy)]
pub enum Param<'a> {
    Number(u64),
    Text(&'a str),
    Bytes(&'a [u8]),
}

/// The greatest number that a column holds.
pub const NEVER: u64 = i64::MAX as u64;

impl From<u64> for Param<'_> {
    fn from(number: u64) -> Self {
        Self::Number(number.min(NEVER))
    }
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a String> for Param<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a [u8]> for Param<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::Bytes(bytes)
    }
}

/// Runs a statement with `$1`, `$2` and so on, and returns its rows.
macro_rules! sql {
    ($connection:expr, $statement:expr $(, $param:expr)* $(,)?) => {
        $connection.query(($statement).into(), &[$($crate::sql::Param::from($param)),*])
    };
}
pub(crate) use sql;

enum Cell {
    Number(i64),
    Bytes(Vec<u8>),
}

/// No column is ever null.
pub struct Row(Vec<Cell>);

impl Row {
    pub fn number(&self, column: usize) -> Result<u64> {
        let Some(&Cell::Number(number)) = self.0.get(column) else { bail!("column {column} holds no number") };
        Ok(number.try_into()?)
    }

    pub fn bytes(&self, column: usize) -> Result<&[u8]> {
        let Some(Cell::Bytes(bytes)) = self.0.get(column) else { bail!("column {column} holds no text") };
        Ok(bytes)
    }

    pub fn text(&self, column: usize) -> Result<String> {
        Ok(str::from_utf8(self.bytes(column)?)?.into())
    }

    pub fn json<T: DeserializeOwned>(&self, column: usize) -> Result<T> {
        Ok(serde_json::from_slice(self.bytes(column)?)?)
    }
}

pub trait Connection: Send {
    /// A statement that is borrowed is prepared only once.
    fn query(&mut self, statement: Cow<'static, str>, params: &[Param]) -> Result<Vec<Row>>;

    fn script(&mut self, statements: &str) -> Result<()>;

    fn dialect(&self) -> &'static Dialect;
}

pub struct Dialect {
    pub begin: &'static str,
    /// Within a transaction, keeps out every other replica that runs it.
    pub exclude_replicas: &'static str,
    /// The database's clock, in Unix milliseconds.
    pub now: &'static str,
}

enum Place {
    /// With the turn to write. SQLite's own waiting sleeps for ever longer, and is not fair.
    File(PathBuf, Mutex<()>),
    Server(Box<postgres::Server>),
}

pub struct Database {
    place: Place,
    idle: Mutex<Vec<Box<dyn Connection>>>,
}

impl Database {
    /// `ca_file` is for a server's certificate.
    pub fn new(name: &str, ca_file: Option<&Path>) -> Result<Self> {
        let place = match name.trim().split_once("://") {
            Some(("postgres" | "postgresql", _)) => Place::Server(postgres::Server::new(name.trim(), ca_file)?.into()),
            Some(_) => bail!("give the path of an SQLite file, or a URL that starts with postgres://"),
            None => Place::File(std::path::absolute(name)?, Mutex::default()),
        };
        Ok(Self { place, idle: Mutex::default() })
    }

    /// With no password.
    pub fn name(&self) -> String {
        match &self.place {
            Place::File(path, _) => path.display().to_string(),
            Place::Server(server) => server.name(),
        }
    }

    /// `work` may be run twice, since a connection that has lain idle may have been to a server that has restarted.
    pub fn with<T>(&self, mut work: impl FnMut(&mut dyn Connection) -> Result<T>) -> Result<T> {
        let mut idle = lock(&self.idle).pop();
        loop {
            let was_idle = idle.is_some();
            let mut connection = idle.take().map_or_else(|| self.connect(), Ok)?;
            let outcome = work(&mut *connection);
            if outcome.as_ref().err().is_none_or(|error| error.is::<Refusal>()) {
                lock(&self.idle).push(connection);
                return outcome;
            } else if !was_idle {
                return outcome;
            }
        }
    }

    /// All of `work` is on the disk when this returns, or none. It must be safe to repeat.
    pub fn transaction<T>(&self, mut work: impl FnMut(&mut dyn Connection) -> Result<T>) -> Result<T> {
        let _turn = if let Place::File(_, turn) = &self.place { Some(lock(turn)) } else { None };
        self.with(|connection| {
            connection.script(connection.dialect().begin)?;
            let outcome = work(connection);
            match &outcome {
                Ok(_) => connection.script("COMMIT")?,
                Err(error) if error.is::<Refusal>() => connection.script("ROLLBACK")?,
                // The connection is dropped, and the transaction with it.
                Err(_) => {}
            }
            outcome
        })
    }

    fn connect(&self) -> Result<Box<dyn Connection>> {
        Ok(match &self.place {
            Place::File(path, _) => Box::new(sqlite::open(path)?),
            Place::Server(server) => Box::new(server.connect()?),
        })
    }
}
