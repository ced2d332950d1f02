//! `racewatch expose` and `racewatch replay`.

mod files;
mod replay;
mod text;

use std::ffi::OsString;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use racewatch_expose::account::{Account, Provoked};
use racewatch_expose::{Campaign, Settings, Test};
use racewatch_model::report::{Finding, Verdict};
use racewatch_report::json;

pub use self::replay::{ReplayOptions, replay};
use super::guard::choose;
use super::parse_file;
use super::watch::CONFIRMED;
use crate::cli::{DebugOptions, Format, ReportOptions};
use crate::output::Output;
use crate::session::catalogue::Catalogue;

const LONGEST: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 66 if a failure was provoked or a bug confirmed, and otherwise the command's own."
)]
pub struct ExposeOptions {
    /// Run the command up to this often, learning from run to run
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Seeds the random choices [default: a new one, which the report gives]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Go first for the findings of this report
    #[arg(long, value_name = "REPORT.json")]
    from: Option<PathBuf>,
    /// Go for exactly this finding of that report (repeatable)
    #[arg(long, value_name = "ID", requires = "from")]
    finding: Vec<String>,
    /// After each run that passes, run this shell command; if it fails, so has the run
    #[arg(long, value_name = "COMMAND")]
    check: Option<String>,
    /// A run that takes longer has failed [default: none at first, then 20 times the longest pass and a margin]
    #[arg(long, value_parser = positive)]
    timeout: Option<Duration>,
    /// The longest that a thread is held at a time
    #[arg(long, value_parser = positive, default_value = "2s", value_name = "TIME")]
    max_delay: Duration,
    /// Spend about this long on running the command again to shrink a failure's schedule; 0s does not run it again
    #[arg(long, value_parser = time, default_value = "10s", value_name = "TIME")]
    shrink: Duration,
    /// Where a failure's schedule goes [default: PROGRAM-HASH.schedule]
    #[arg(long, value_name = "FILE")]
    schedule: Option<PathBuf>,
    /// Make all the runs, even after a failure
    #[arg(long)]
    keep_going: bool,
    /// Delay threads only in programs and libraries whose paths contain this (repeatable)
    #[arg(long, value_name = "TEXT")]
    only: Vec<String>,
    #[command(flatten)]
    report: ReportOptions,
    #[command(flatten)]
    debug: DebugOptions,
    #[arg(required = true, trailing_var_arg = true, value_name = "CMD")]
    command: Vec<OsString>,
}

fn time(text: &str) -> Result<Duration, String> {
    let time = humantime::parse_duration(text)
        .map_err(|error| format!("{error}; give a number and a unit, such as 500ms or 30s"))?;
    if time <= LONGEST { Ok(time) } else { Err("give a day at most".into()) }
}

fn positive(text: &str) -> Result<Duration, String> {
    Some(time(text)?).filter(|time| time.as_millis() > 0).ok_or_else(|| "give 1ms at least".into())
}

pub fn expose(options: &ExposeOptions) -> Result<ExitCode> {
    let mut output = Output::open(options.report.output.as_deref(), Output::Stderr)?;
    let path = options.schedule.clone().unwrap_or_else(|| schedule_name(&options.command));
    let mut schedule_file = Output::open(options.schedule.as_deref(), Output::Replacing(path.clone()))?;
    let settings = Settings {
        test: Test { command: options.command.clone(), directory: None, check: options.check.clone() },
        runs: options.runs,
        seed: options.seed.unwrap_or_else(|| fastrand::u32(..).into()),
        keeps_going: options.keep_going,
        timeout: options.timeout,
        max_delay: options.max_delay,
        shrinking: options.shrink,
        only: options.only.clone(),
        wanted: options.from.as_deref().map(|report| wanted(report, &options.finding)).transpose()?.unwrap_or_default(),
    };
    let mut campaign = Campaign::new(settings, Box::new(Catalogue::new(options.debug.search())));
    campaign.run()?;
    let mut account = campaign.account();
    let mut saved = Ok(());
    if let Some((schedule, failure)) = account.schedule.as_mut().zip(account.expose.failure.as_mut()) {
        schedule.test.directory = std::env::current_dir().ok().filter(|directory| directory.to_str().is_some());
        saved = schedule_file.write(&schedule.to_json()?);
        failure.schedule = saved.is_ok().then(|| std::path::absolute(&path).unwrap_or(path).display().to_string());
    }
    let style = output.style(options.report.benign);
    output.write(&match options.report.format {
        Format::Text => text::account(&account, style),
        Format::Json => json::write(&account),
        Format::Sarif | Format::Html => output.render(&account.report, &options.report),
    })?;
    if options.report.output.is_some() {
        anstream::eprint!("{}", text::failure(&account.expose));
    }
    if let Err(error) = saved {
        anstream::eprintln!("racewatch: {error:#}; name a file for the schedule with --schedule");
    }
    Ok(status(&account).into())
}

fn wanted(report: &Path, ids: &[String]) -> Result<Vec<Finding>> {
    let mut findings = if ids.is_empty() { parse_file(report, json::read)?.findings } else { choose(report, ids)? };
    findings.retain(|finding| !ids.is_empty() || finding.verdict != Verdict::Benign);
    ensure!(!findings.is_empty(), "{} has no finding to go for; leave out --from", report.display());
    Ok(findings)
}

/// Tests that run side by side in one folder differ in their arguments.
fn schedule_name(command: &[OsString]) -> PathBuf {
    let program = Path::new(&command[0]).file_name().unwrap_or_default().to_string_lossy();
    let program: String = program.chars().filter(|&it| it.is_alphanumeric() || "-_.".contains(it)).take(40).collect();
    let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(command) as u32;
    format!("{}-{digest:08x}.schedule", program.trim_start_matches(['-', '.'])).into()
}

/// A test that fails with no help keeps its own status, which a harness may have a meaning for.
fn status(account: &Account) -> u8 {
    let is_confirmed = account.report.findings.iter().any(|finding| finding.verdict == Verdict::Confirmed);
    let failure = account.expose.failure.as_ref();
    let own = account.status.map(|status| status as u8).filter(|&status| status != 0 || failure.is_none());
    let is_provoked = |failure: &&Provoked| failure.passes_undelayed.unwrap_or(!failure.delays.is_empty());
    match failure {
        _ if is_confirmed || failure.filter(is_provoked).is_some() => CONFIRMED,
        Some(_) => own.unwrap_or(CONFIRMED),
        None => own.unwrap_or(1),
    }
}
