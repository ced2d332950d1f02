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
use tracing::{info, warn};

use crate::replica::Replica;
use crate::sql::{NEVER, Row, sql};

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

impl Replica {
    /// Explains the findings of one set of builds. False if none was due.
    pub fn explain_some(&self, sources: &Sources) -> Result<bool> {
        let query = "SELECT id, service, variant, builds FROM hive_variants WHERE due <= $1 ORDER BY due LIMIT $2";
        let due = self.database.with(|connection| sql!(connection, query, self.now(), AT_ONCE))?;
        let Some(first) = due.first() else { return Ok(false) };
        let mut unpacked: Option<(Vec<String>, tempfile::TempDir, bool)> = None;
        for row in due.iter().filter(|row| row.bytes(3).ok() == first.bytes(3).ok()) {
            let (id, service, variant, until) = (row.text(0)?, row.text(1)?, row.text(2)?, self.now() + CLAIM);
            let claim =
                "UPDATE hive_variants SET due = $4 WHERE id = $1 AND service = $2 AND variant = $3 AND due <= $5
                         RETURNING finding";
            let claimed =
                self.database.transaction(|it| sql!(it, claim, &id, &service, &variant, until, self.now()))?;
            let Some(claimed) = claimed.first() else { continue };
            // Only now, and again if there has been an upload, so that a claim never hides one.
            let files = self.files_of(row)?;
            unpacked.take_if(|(known, ..)| *known != files);
            let (_, folder, has_files) = match unpacked.take() {
                Some(known) => unpacked.insert(known),
                None => {
                    let (folder, mut has_files) = (tempfile::tempdir()?, false);
                    for Build { id, .. } in row.json::<Vec<Build>>(3)? {
                        has_files |= self.unpack(&id, &folder.path().join("debug"))?;
                    }
                    unpacked.insert((files, folder, has_files))
                }
            };
            let (original, mut explained): (Finding, _) = (claimed.json(0)?, None);
            if *has_files || !sources.debug_dirs.is_empty() || !sources.debuginfod.is_empty() {
                match in_a_process(claimed.bytes(0)?, folder.path(), sources) {
                    Ok(finding) => explained = Some(finding).filter(|it| *it != original && it.id == original.id),
                    Err(error) => warn!(service, id, cause = ?format!("{error:#}"), "cannot explain a finding"),
                }
            }
            self.database.transaction(|connection| {
                let Some(finding) = &explained else {
                    let later = "UPDATE hive_variants SET due = $5 WHERE id = $1 AND service = $2 AND variant = $3 AND due = $4";
                    return sql!(connection, later, &id, &service, &variant, until, self.now() + RETRY);
                };
                let done = "UPDATE hive_variants SET due = $5, kind = $6, verdict = $7, explained = $8
                            WHERE id = $1 AND service = $2 AND variant = $3 AND due = $4";
                let (kind, verdict, text) = (label(finding.kind), label(finding.verdict), serde_json::to_string(finding)?);
                sql!(connection, done, &id, &service, &variant, until, NEVER, &kind, &verdict, &text)
            })?;
            if let Some(finding) = explained {
                info!(service, id, was = label(original.verdict), is = label(finding.verdict), "explained a finding");
            }
        }
        Ok(true)
    }

    /// The digests of the uploads for a variant's builds.
    fn files_of(&self, variant: &Row) -> Result<Vec<String>> {
        let query = "SELECT digest FROM hive_debug_files WHERE $1 LIKE '%\"' || build || '\"%' ORDER BY digest";
        let builds = variant.text(3)?;
        self.database.with(|connection| sql!(connection, query, &builds)?.iter().map(|row| row.text(0)).collect())
    }
}

fn in_a_process(finding: &[u8], folder: &Path, sources: &Sources) -> Result<Finding> {
    let (input, output) = (folder.join("finding"), folder.join("explained"));
    fs::write(&input, finding)?;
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
