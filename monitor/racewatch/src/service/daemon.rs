//! `daemon`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use racewatch_daemon::config::Config;
use racewatch_report::text::printable;

#[derive(Args)]
pub struct DaemonOptions {
    /// The configuration, in TOML. SIGHUP reads it again
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Check the configuration and the files that it names, and exit
    #[arg(long)]
    check_config: bool,
}

pub fn daemon(options: &DaemonOptions) -> Result<ExitCode> {
    if options.check_config {
        let names: Vec<_> = Config::load(&options.config)?.0.services.into_iter().map(|service| service.name).collect();
        let services = if names.is_empty() { "none".into() } else { names.join(", ") };
        anstream::println!("{} is valid. Services: {services}", printable(&options.config.to_string_lossy()));
    } else {
        racewatch_daemon::run(&options.config)?;
    }
    Ok(ExitCode::SUCCESS)
}
