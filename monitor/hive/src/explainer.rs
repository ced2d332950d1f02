//! Names and re-triages the findings of stripped hosts.
//!
//! Both a finding and a debug file may be hostile, so they meet in a process of its own, which may crash or hang. Each
//! variant is claimed by one replica for a while, and is taken up again if that one dies.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use racewatch_daemon::fleet::wire::MAX_BODY_BYTES;
use racewatch_daemon::label;
use racewatch_model::report::Finding;
use racewatch_store::Build;
use tempfile::TempDir;
use tracing::{info, warn};

use crate::check::is_finding_id;
use crate::replica::Replica;
use crate::sql::{Connection, NEVER, sql};

const PATIENCE: Duration = Duration::from_secs(300);
/// In milliseconds: for how long a claim holds, and when debug files that were missing are looked for again.
const CLAIM: u64 = 2 * PATIENCE.as_millis() as u64;
const RETRY: u64 = 3_600_000;
const AT_ONCE: u64 = 64;

/// Where debug files are, besides those that were uploaded.
pub struct Sources {
    pub debug_dirs: Vec<PathBuf>,
    pub debuginfod: Vec<String>,
}

pub fn is_stripped(finding: &Finding) -> bool {
    !finding.evidence.is_empty() || finding.events.iter().any(|event| event.stack.iter().all(|it| it.line.is_none()))
}

/// The uploads for one set of builds, in a folder.
struct Unpacked {
    digests: Vec<String>,
    folder: TempDir,
    has_debug_info: bool,
}

struct Claim {
    id: String,
    service: String,
    variant: String,
    until: u64,
}

impl Replica {
    /// Explains the findings of one set of builds. False if none was due.
    pub fn explain_some(&self, sources: &Sources) -> Result<bool> {
        let query = "SELECT id, service, variant, builds FROM hive_variants WHERE due <= $1 ORDER BY due LIMIT $2";
        let due = self.database.with(|connection| sql!(connection, query, self.now(), AT_ONCE))?;
        let Some(builds) = due.first().map(|row| row.text(3)).transpose()? else { return Ok(false) };
        let mut unpacked = None;
        for row in due.iter().filter(|row| row.bytes(3).is_ok_and(|own| own == builds.as_bytes())) {
            let claim =
                Claim { id: row.text(0)?, service: row.text(1)?, variant: row.text(2)?, until: self.now() + CLAIM };
            let Some(original) = self.claim(&claim)? else { continue };
            // Only now, so that an upload either is seen here or cancels the claim.
            let files = self.unpack_all(&builds, unpacked.take())?;
            let files = unpacked.insert(files);
            let mut explained = None;
            if files.has_debug_info || !sources.debug_dirs.is_empty() || !sources.debuginfod.is_empty() {
                match in_a_process(&original, files.folder.path(), sources) {
                    Ok(finding) => explained = Some(finding).filter(|it| *it != original && is_finding_id(&it.id)),
                    Err(error) => warn!(id = claim.id, cause = ?format!("{error:#}"), "cannot explain a finding"),
                }
            }
            self.database.transaction(|connection| claim.settle(connection, explained.as_ref(), self.now()))?;
            if let Some(finding) = explained {
                let (was, is) = (label(original.verdict), label(finding.verdict));
                info!(service = claim.service, id = finding.id, on_hosts = claim.id, was, is, "explained a finding");
            }
        }
        Ok(true)
    }

    /// None if another replica was quicker.
    fn claim(&self, Claim { id, service, variant, until }: &Claim) -> Result<Option<Finding>> {
        let statement = "UPDATE hive_variants SET due = $4
                         WHERE id = $1 AND service = $2 AND variant = $3 AND due <= $5 RETURNING finding";
        let claimed = self.database.transaction(|it| sql!(it, statement, id, service, variant, *until, self.now()))?;
        claimed.first().map(|row| row.json(0)).transpose()
    }

    fn unpack_all(&self, builds: &str, earlier: Option<Unpacked>) -> Result<Unpacked> {
        let query = "SELECT digest FROM hive_debug_files WHERE $1 LIKE '%\"' || build || '\"%' ORDER BY digest";
        let digests = self.database.with(|it| sql!(it, query, builds)?.iter().map(|row| row.text(0)).collect())?;
        if let Some(earlier) = earlier.filter(|earlier| earlier.digests == digests) {
            return Ok(earlier);
        }
        let (folder, mut has_debug_info) = (tempfile::tempdir()?, false);
        for Build { id, .. } in serde_json::from_str::<Vec<Build>>(builds)? {
            has_debug_info |= self.unpack(&id, &folder.path().join("debug"))?;
        }
        Ok(Unpacked { digests, folder, has_debug_info })
    }
}

impl Claim {
    /// Does nothing if new files or new evidence have come meanwhile. A mute follows its finding to the new id.
    fn settle(&self, connection: &mut dyn Connection, explained: Option<&Finding>, now: u64) -> Result<()> {
        let Self { id, service, variant, until } = self;
        let release = "UPDATE hive_variants SET due = $5
                       WHERE id = $1 AND service = $2 AND variant = $3 AND due = $4 RETURNING bug";
        let due = if explained.is_some() { NEVER } else { now + RETRY };
        let held = sql!(connection, release, id, service, variant, *until, due)?.pop();
        let Some((held, finding)) = held.zip(explained) else { return Ok(()) };
        let update = "UPDATE hive_variants SET bug = $4, kind = $5, verdict = $6, explained = $7
                      WHERE id = $1 AND service = $2 AND variant = $3";
        let (kind, verdict, text) = (label(finding.kind), label(finding.verdict), serde_json::to_string(finding)?);
        sql!(connection, update, id, service, variant, &finding.id, &kind, &verdict, &text)?;
        let follow = "INSERT INTO hive_mutes SELECT $1 FROM hive_mutes WHERE id = $2 ON CONFLICT DO NOTHING";
        sql!(connection, follow, &finding.id, &held.text(0)?).map(drop)
    }
}

fn in_a_process(finding: &Finding, folder: &Path, sources: &Sources) -> Result<Finding> {
    let (input, output) = (folder.join("finding"), folder.join("explained"));
    fs::write(&input, serde_json::to_vec(finding)?)?;
    let mut command = Command::new("/proc/self/exe");
    command.args(["hive", "explain"]).arg(folder).env_remove("RACEWATCH_DATABASE").env_remove("DEBUGINFOD_URLS");
    sources.debug_dirs.iter().for_each(|path| _ = command.arg("--debug-dir").arg(path));
    command.args(sources.debuginfod.iter().map(|url| format!("--debuginfod={url}")));
    let mut child = command.stdin(File::open(&input)?).stdout(File::create(&output)?).spawn()?;
    let began = Instant::now();
    while child.try_wait()?.is_none() {
        if began.elapsed() > PATIENCE {
            child.kill().and_then(|()| child.wait())?;
            bail!("it took longer than {PATIENCE:?}");
        }
        thread::sleep(Duration::from_millis(10));
    }
    let status = child.wait()?;
    ensure!(status.success(), "its process ended with {status}");
    ensure!(fs::metadata(&output)?.len() <= MAX_BODY_BYTES as u64, "with its names it is too large");
    Ok(serde_json::from_slice(&fs::read(output)?)?)
}
