//! Why the database cannot be used. Each message names the cause and the remedy.

use std::io;

use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no database; name the daemon's `state_dir`, and check that the daemon has run")]
    Missing,
    #[error("the database has format {found} and this racewatch reads up to {known}; upgrade racewatch")]
    Newer { found: u32, known: u32 },
    #[error("the file is another program's database; move it away, or choose another `state_dir`")]
    Foreign,
    #[error("the database is damaged ({0}) and is left as it is; restore a copy, or move it away to start afresh")]
    Damaged(String),
    #[error("the disk is full; free some space")]
    Full,
    #[error("the database cannot be opened ({0}); check the folder, and run as the daemon's user")]
    Inaccessible(io::Error),
    #[error("the database cannot be used ({0}); check the disk, the permissions and what else has the file open")]
    Failed(String),
}

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull) => Self::Full,
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) | None => Self::Damaged(error.to_string()),
            Some(_) => Self::Failed(error.to_string()),
        }
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::StorageFull { Self::Full } else { Self::Inaccessible(error) }
    }
}
