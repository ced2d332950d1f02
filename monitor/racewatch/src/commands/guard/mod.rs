//! `guard add`, `guard list` and `guard lift`.

mod prevention;
mod text;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use racewatch_guard::{self as guard, Outcome, Policy};
use racewatch_model::report::{Finding, Verdict};
use racewatch_probe::Process;
use racewatch_report::json;
use racewatch_report::text::printable;

pub use self::prevention::{Prevention, widen};
use super::parse_file;
use crate::cli::{GuardCommand, ListFormat};
use crate::output::Output;

pub fn guard(command: &GuardCommand) -> Result<ExitCode> {
    let (text, succeeded) = match command {
        GuardCommand::Add { pid, from, finding, dry_run } => {
            let findings = choose(from, finding)?;
            if findings.is_empty() {
                bail!("{} has no confirmed finding; name a suspected one with --finding ID", from.display());
            }
            add(&Process::open(*pid)?, &findings, *dry_run)?
        }
        GuardCommand::List { pid, format } => {
            let statuses = guard::list(&Process::open(*pid)?)?;
            let text = match format {
                ListFormat::Json => json::write(&statuses),
                ListFormat::Text if statuses.is_empty() => format!("Process {pid} has no guards.\n"),
                ListFormat::Text => statuses.iter().map(text::status).collect::<Vec<_>>().join("\n"),
            };
            (text, true)
        }
        GuardCommand::Lift { pid, finding } => {
            let lifted = guard::lift(&Process::open(*pid)?, finding)?;
            let text: String = lifted.iter().map(|status| text::lifted(status, finding)).collect();
            (if text.is_empty() { format!("Process {pid} has no guards.\n") } else { text }, true)
        }
    };
    Output::Stdout.write(&text)?;
    Ok(if succeeded { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn add(process: &Process, findings: &[Finding], dry_run: bool) -> Result<(String, bool)> {
    let Outcome { guards, refused, pause } =
        if dry_run { guard::preview(process, findings)? } else { guard::add(process, findings, Policy::AllOrNothing)? };
    refused.iter().for_each(|(id, refusal)| note(&text::refusal(id, refusal)));
    let plans: String = guards.iter().map(|guard| text::plan(guard) + "\n").collect();
    let ending = match pause {
        Some(pause) => format!("Guarded. Process {} paused for {:.2} ms.", process.pid, pause.as_secs_f64() * 1e3),
        None if dry_run => "Nothing was changed: this is a dry run.".into(),
        None if guards.is_empty() => "Nothing was changed. Choose the findings to guard with --finding ID.".into(),
        None => "Nothing was changed: this is guarded already.".into(),
    };
    Ok((plans + &ending + "\n", refused.is_empty()))
}

/// The findings with these ids, or the confirmed ones if no id is given.
pub fn choose(report: &Path, ids: &[String]) -> Result<Vec<Finding>> {
    let mut findings = parse_file(report, json::read)?.findings;
    if let Some(id) = ids.iter().find(|&id| findings.iter().all(|finding| finding.id != *id)) {
        bail!("{} has no finding {id}; take an `id` from that report", report.display());
    }
    findings.retain(
        |finding| if ids.is_empty() { finding.verdict == Verdict::Confirmed } else { ids.contains(&finding.id) },
    );
    Ok(findings)
}

fn note(text: &str) {
    anstream::eprintln!("racewatch: {}", printable(text));
}
