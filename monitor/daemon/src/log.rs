//! Structured logs: to the journal with their fields if that is where stderr goes, and to stderr otherwise.

use std::{env, io};

use anyhow::Result;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

pub fn start() -> Result<()> {
    // The variable is inherited, so systemd.exec(5) says to compare it with the stream.
    let stderr = rustix::fs::fstat(io::stderr())?;
    let is_journal = env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stderr.st_dev, stderr.st_ino));
    let journal = is_journal.then(tracing_journald::layer).transpose()?.map(|layer| layer.with_field_prefix(None));
    let text = (!is_journal).then(|| tracing_subscriber::fmt::layer().with_target(false).with_writer(io::stderr));
    // Under RACEWATCH_TRACE there is a subscriber already.
    let _ = tracing_subscriber::registry().with(LevelFilter::INFO).with(journal).with(text).try_init();
    Ok(())
}
