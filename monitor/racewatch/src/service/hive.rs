//! `racewatch hive`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct HiveOptions {}

pub fn hive(_: &HiveOptions) -> anyhow::Result<ExitCode> {
    anyhow::bail!("the hive is not built yet")
}
