//! `racewatch expose` and `racewatch replay`.

use std::process::ExitCode;

#[derive(clap::Args)]
pub struct ExposeOptions {}

#[derive(clap::Args)]
pub struct ReplayOptions {}

pub fn expose(_: &ExposeOptions) -> anyhow::Result<ExitCode> {
    anyhow::bail!("expose is not built yet")
}

pub fn replay(_: &ReplayOptions) -> anyhow::Result<ExitCode> {
    anyhow::bail!("replay is not built yet")
}
