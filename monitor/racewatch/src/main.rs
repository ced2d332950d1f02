//! The one binary: it joins the stages, and holds the commands.

mod cli;
mod commands;
mod output;
mod service;
mod session;

use std::process::ExitCode;

use clap::Parser;
use racewatch_report::text::printable;

use crate::cli::{Cli, Command};

fn main() -> ExitCode {
    if std::env::var_os("RACEWATCH_TRACE").is_some() {
        let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_writer(std::io::stderr);
        log.without_time().with_target(false).with_level(false).init();
    }
    let result = match Cli::parse().command {
        Command::Attach { pid, watch } => commands::watch::attach(pid, &watch),
        Command::Run { command, watch, guard } => commands::watch::run(&command, &watch, &guard),
        Command::Guard(command) => commands::guard::guard(&command),
        Command::Expose(options) => commands::expose::expose(&options),
        Command::Replay(options) => commands::expose::replay(&options),
        Command::Scan(options) => commands::scan::scan(&options),
        Command::Symbolise(options) => commands::symbolise::symbolise(&options),
        Command::Daemon(options) => service::daemon::daemon(&options),
        Command::Findings(options) => service::findings::findings(&options),
        Command::Hive(options) => service::hive::hive(&options),
        Command::Worker { .. } => service::worker::worker(),
        Command::Manuals { folder } => commands::manuals::manuals(&folder),
        Command::Doctor => commands::doctor::doctor(),
    };
    result.unwrap_or_else(|error| {
        anstream::eprintln!("racewatch: {}", printable(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}
