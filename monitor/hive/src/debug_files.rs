//! Debug files, kept in the database so that every replica has them. They travel and are stored in pieces, and the
//! server never looks inside one.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use hyper::Method;
use racewatch_daemon::fleet::Client;
use racewatch_daemon::fleet::wire::{self, DEBUG_FILES, is_build_id};
use serde::{Deserialize, Serialize};

use crate::Refusal;
use crate::replica::Replica;
use crate::sql::sql;

const PIECE_BYTES: u64 = 2 << 20;
const MAX_PIECES: u64 = 1024;

/// What a file holds. One that holds the same for the same build replaces it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Contents {
    pub build_id: String,
    pub has_code: bool,
    pub has_debug_info: bool,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Manifest {
    contents: Contents,
    pieces: u64,
}

pub fn upload(client: &Client, mut file: File, contents: Contents) -> Result<()> {
    let pieces = file.metadata()?.len().div_ceil(PIECE_BYTES);
    let most = (MAX_PIECES * PIECE_BYTES) >> 30;
    ensure!(pieces <= MAX_PIECES, "a hive takes files of up to {most} GiB; try `objcopy --compress-debug-sections`");
    let mut each_piece = |take: &mut dyn FnMut(u64, &[u8]) -> Result<()>| {
        file.rewind()?;
        (0..pieces).try_for_each(|piece| {
            let mut bytes = Vec::new();
            (&mut file).take(PIECE_BYTES).read_to_end(&mut bytes)?;
            take(piece, &bytes)
        })
    };
    let mut digests = Vec::new();
    each_piece(&mut |_, bytes| Ok(write!(digests, "{}", wire::digest(bytes))?))?;
    let path = format!("{DEBUG_FILES}{}", wire::digest(&digests));
    each_piece(&mut |piece, bytes| client.send(Method::PUT, &format!("{path}/{piece}"), bytes).map(drop))?;
    client.put(&path, &Manifest { contents, pieces })
}

impl Replica {
    pub(crate) fn take_piece(&self, digest: &str, piece: u64, bytes: &[u8]) -> Result<()> {
        if !is_build_id(digest) || piece >= MAX_PIECES || bytes.len() as u64 > PIECE_BYTES {
            return Err(Refusal::bad("This is no piece of a debug file; use `racewatch hive upload`.").into());
        }
        let statement = "INSERT INTO hive_debug_pieces VALUES ($1, $2, $3, $4)
                         ON CONFLICT (digest, piece) DO UPDATE SET added = $3, bytes = $4";
        self.database.transaction(|connection| sql!(connection, statement, digest, piece, self.now(), bytes).map(drop))
    }

    /// The findings in its build are explained again.
    pub(crate) fn take_file(&self, digest: &str, Manifest { contents, pieces }: &Manifest) -> Result<()> {
        let build = &contents.build_id;
        self.database.transaction(|connection| {
            let stored = sql!(connection, "SELECT piece FROM hive_debug_pieces WHERE digest = $1", digest)?;
            if !is_build_id(build) || stored.is_empty() || stored.len() as u64 != *pieces {
                return Err(Refusal::bad("The file lacks pieces or a build ID; upload it again.").into());
            }
            let statement = "
                INSERT INTO hive_debug_files VALUES ($1, $2, $3, $4, $5, $6)
                ON CONFLICT (build, has_code, has_debug_info) DO UPDATE SET digest = $4, pieces = $5, used = $6";
            let (has_code, has_debug_info) = (u64::from(contents.has_code), u64::from(contents.has_debug_info));
            sql!(connection, statement, build, has_code, has_debug_info, digest, *pieces, self.now()).map(drop)
        })?;
        let statement = "UPDATE hive_variants SET due = 0 WHERE is_stripped = 1 AND builds LIKE $1";
        self.database.transaction(|connection| sql!(connection, statement, &format!("%\"{build}\"%")).map(drop))
    }

    /// Writes a build's best files into `folder`. False if there is no debug information for it.
    ///
    /// A search takes the first file with the build ID for the code, and it tries the `.build-id` tree first.
    pub(crate) fn unpack(&self, build: &str, folder: &Path) -> Result<bool> {
        let query = "SELECT has_code, has_debug_info, digest, pieces FROM hive_debug_files
                     WHERE build = $1 ORDER BY has_code + has_debug_info DESC";
        let files = if is_build_id(build) { self.database.with(|it| sql!(it, query, build))? } else { Vec::new() };
        let first_with = |column| files.iter().find(|row| row.number(column).is_ok_and(|has| has == 1));
        let (code, debug_info) = (first_with(0), first_with(1));
        let debug_info_apart = debug_info.filter(|debug| code.is_none_or(|code| !std::ptr::eq(code, *debug)));
        let in_tree = code.map(|row| (row, format!(".build-id/{}/{}.debug", &build[..2], &build[2..])));
        for (row, name) in in_tree.into_iter().chain(debug_info_apart.map(|row| (row, format!("{build}.debug")))) {
            let (path, digest) = (folder.join(name), row.text(2)?);
            path.parent().map(fs::create_dir_all).transpose()?;
            let mut file = File::create(path)?;
            for piece in 0..row.number(3)? {
                let query = "SELECT bytes FROM hive_debug_pieces WHERE digest = $1 AND piece = $2";
                for row in self.database.with(|connection| sql!(connection, query, &digest, piece))? {
                    file.write_all(row.bytes(0)?)?;
                }
            }
        }
        Ok(debug_info.is_some())
    }
}
