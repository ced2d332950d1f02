//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};
use racewatch_engine::Share;
use racewatch_model::Pid;
use racewatch_model::report::Kind;
use racewatch_symbols::DebugSearch;
use serde::Deserialize;
use serde::de::IntoDeserializer;

use crate::commands::expose::{ExposeOptions, ReplayOptions};
use crate::service::daemon::DaemonOptions;
use crate::service::findings::FindingsOptions;
use crate::service::hive::HiveOptions;

/// Finds data races in live, unmodified processes, with hardware watchpoints.
#[derive(Parser)]
#[command(
    name = "racewatch",
    version,
    after_help = "Exit status: 0 nothing confirmed, 66 something confirmed, 1 could not do the job, 2 bad usage."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Watch a running process and its children, until the duration ends, it exits, or you press Ctrl-C
    Attach {
        #[arg(value_parser = pid)]
        pid: Pid,
        #[command(flatten)]
        watch: WatchOptions,
    },
    /// Start a command, and watch it and its children; the report goes to stderr
    Run {
        #[command(flatten)]
        watch: WatchOptions,
        #[command(flatten)]
        guard: GuardOptions,
        #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
        command: Vec<OsString>,
    },
    /// Keep the findings of a report from happening in a running process; show what is guarded; undo it
    #[command(subcommand)]
    Guard(GuardCommand),
    /// For tests only: start a command and delay its threads on purpose, so that a rare bug fails
    Expose(ExposeOptions),
    /// Bring back the failure of a schedule file that `expose` left
    Replay(ReplayOptions),
    /// List the race candidates of a binary, without running anything
    Scan(ScanOptions),
    /// Add names and source lines to a JSON report that was made on a host without debug information
    #[command(alias = "symbolize")]
    Symbolise(SymboliseOptions),
    /// Watch the services that a configuration selects, store their findings, and serve metrics and a web page
    Daemon(DaemonOptions),
    /// List, show, mute or export the findings that a daemon or a hive has stored
    Findings(FindingsOptions),
    /// The server through which a fleet of daemons shares the search and its findings
    Hive(HiveOptions),
    /// Do one job for the daemon
    #[command(hide = true)]
    Worker {
        /// Only so that `ps` shows it
        service: String,
    },
    /// Write man pages into DIR/man and shell completions into DIR/completions
    #[command(hide = true)]
    Manuals {
        #[arg(value_name = "DIR")]
        folder: PathBuf,
    },
    /// Check what this host supports, and say how to get what it lacks
    Doctor,
}

#[derive(Subcommand)]
pub enum GuardCommand {
    /// Patch locks into a running process, so that a report's confirmed findings cannot happen
    Add {
        #[arg(value_parser = pid)]
        pid: Pid,
        /// A report in JSON, of the same build
        #[arg(long, value_name = "REPORT.json")]
        from: PathBuf,
        /// Guard exactly this finding, even if it is only suspected (repeatable)
        #[arg(long, value_name = "ID")]
        finding: Vec<String>,
        /// Show what would be guarded, and change nothing
        #[arg(long)]
        dry_run: bool,
    },
    /// Show the guards of a process, with their passes, conflicts delayed and timeouts
    List {
        #[arg(value_parser = pid)]
        pid: Pid,
        #[arg(long, value_enum, default_value_t = ListFormat::Text)]
        format: ListFormat,
    },
    /// Restore the original code of a process
    Lift {
        #[arg(value_parser = pid)]
        pid: Pid,
        /// Lift only the guard of this finding (repeatable)
        #[arg(long, value_name = "ID")]
        finding: Vec<String>,
    },
}

#[derive(Args)]
pub struct GuardOptions {
    /// Guard the confirmed findings of this report before the command's own code runs
    #[arg(long, value_name = "REPORT.json")]
    pub guard: Option<PathBuf>,
    /// Guard exactly this finding of that report, even if it is only suspected (repeatable)
    #[arg(long, value_name = "ID", requires = "guard")]
    pub finding: Vec<String>,
}

#[derive(Args)]
pub struct WatchOptions {
    /// Stop after this long, such as 30s or 10m [default: no limit]
    #[arg(long, value_parser = duration, allow_hyphen_values = true)]
    pub duration: Option<Duration>,
    /// The most that watching may cost, as a share of the CPU time that the target uses (at least one core)
    #[arg(long, value_parser = budget, default_value = "1%", allow_hyphen_values = true)]
    pub budget: Share,
    /// Stop at the first confirmed finding of this kind, such as data-race, or of `any` kind
    #[arg(long, value_parser = until, value_name = "KIND")]
    pub until: Option<Until>,
    /// Spend the whole budget on a variable, a function, a FILE:LINE or the races in a ThreadSanitizer log (repeatable)
    #[arg(long, value_name = "WHAT")]
    pub focus: Vec<String>,
    /// Guard each confirmed finding as it is found. This changes the target's code, until `racewatch guard lift`
    #[arg(long)]
    pub prevent: bool,
    /// Leave out the findings that match this file, in ThreadSanitizer's suppression syntax
    #[arg(long, value_name = "FILE")]
    pub suppressions: Option<PathBuf>,
    #[command(flatten)]
    pub report: ReportOptions,
    #[command(flatten)]
    pub debug: DebugOptions,
}

#[derive(Args, Clone)]
pub struct ReportOptions {
    #[arg(long, value_enum, default_value_t = Format::Text)]
    pub format: Format,
    /// Write to this file
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Show benign findings in text too
    #[arg(long)]
    pub benign: bool,
}

#[derive(Args, Clone)]
pub struct DebugOptions {
    /// Look for debug files in this folder too, flat or with a .build-id tree (repeatable)
    #[arg(long, value_name = "DIR", value_parser = folder)]
    pub debug_dir: Vec<PathBuf>,
    /// Ask these debuginfod servers for debug files
    #[arg(long, value_name = "URL", env = "DEBUGINFOD_URLS", value_delimiter = ' ')]
    pub debuginfod: Vec<String>,
}

#[derive(Args)]
pub struct ScanOptions {
    pub binary: PathBuf,
    /// List this many candidates, the likeliest first; 0 lists all
    #[arg(long, default_value_t = 50, value_name = "N")]
    pub top: usize,
    #[arg(long, value_enum, default_value_t = ListFormat::Text)]
    pub format: ListFormat,
    /// Write to this file
    #[arg(long, short, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub debug: DebugOptions,
}

#[derive(Args)]
pub struct SymboliseOptions {
    #[arg(value_name = "REPORT.json")]
    pub input: PathBuf,
    #[command(flatten)]
    pub report: ReportOptions,
    #[command(flatten)]
    pub debug: DebugOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
    Sarif,
    Html,
}

/// For what is not a report.
#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ListFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Until {
    Any,
    Kind(Kind),
}

impl DebugOptions {
    pub fn search(&self) -> DebugSearch {
        let debuginfod = self.debuginfod.iter().filter(|url| !url.is_empty()).cloned().collect();
        DebugSearch { debug_dirs: self.debug_dir.clone(), debuginfod, ..DebugSearch::default() }
    }
}

fn pid(text: &str) -> Result<Pid, &'static str> {
    text.trim().parse().map(Pid).map_err(|_| "give one process id, such as 4711")
}

fn duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(Duration::ZERO) => Err("give a time above zero, or leave the option out to watch with no limit".into()),
        result => result.map_err(|error| format!("{error}; give a number and a unit, such as 500ms, 30s or 10m")),
    }
}

fn budget(text: &str) -> Result<Share, &'static str> {
    racewatch_daemon::config::fraction(text).map(Share)
}

fn until(text: &str) -> Result<Until, String> {
    let kind: Result<_, serde::de::value::Error> = Kind::deserialize(text.into_deserializer());
    if text == "any" { Ok(Until::Any) } else { kind.map(Until::Kind).map_err(|error| format!("{error}, or `any`")) }
}

fn folder(text: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(text)).filter(|path| path.is_dir()).ok_or("there is no such folder")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budget_is_a_percentage() {
        assert_eq!(budget("0.5%"), Ok(Share(0.005)));
        assert_eq!(budget("0%"), Ok(Share(0.0)));
        for bad in ["1", "-1%", "101%", "NaN%", "inf%", "%", "one%"] {
            assert!(budget(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_duration_has_a_unit() {
        assert_eq!(duration("1m 30s"), Ok(Duration::from_secs(90)));
        assert_eq!(duration("1.5s"), Ok(Duration::from_millis(1500)));
        for bad in ["30", "0s", "-3s", "soon"] {
            assert!(duration(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn until_takes_the_kinds_of_the_report() {
        assert_eq!(until("data-race"), Ok(Until::Kind(Kind::DataRace)));
        assert_eq!(until("any"), Ok(Until::Any));
        assert!(until("race").unwrap_err().contains("data-race"));
    }
}
