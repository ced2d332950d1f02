//! `findings`: what the daemon has stored. It works whether or not the daemon runs.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use racewatch_daemon::config::DEFAULT_STATE_DIR;
use racewatch_daemon::{label, page};
use racewatch_model::report::{Finding, Report, Verdict};
use racewatch_report::text::{self, printable};
use racewatch_store::{Database, FILE_NAME, Index, Query};

use crate::cli::{Format, ReportOptions};
use crate::output::Output;

#[derive(Args)]
pub struct FindingsOptions {
    /// The daemon's `state_dir`
    #[arg(long, global = true, value_name = "DIR", default_value = DEFAULT_STATE_DIR)]
    state_dir: PathBuf,
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    /// List the findings in the builds that run now
    List {
        /// Also those that were withdrawn, or were last seen in another build
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        view: View,
    },
    /// Show one finding in full
    Show {
        id: String,
        #[command(flatten)]
        view: View,
    },
    /// Stop findings from alerting, in every service and build
    Mute {
        #[arg(required = true, value_name = "ID")]
        ids: Vec<String>,
        /// Let them alert again
        #[arg(long)]
        undo: bool,
    },
    /// Write every stored finding in full, as JSON unless --format says otherwise
    #[command(mut_arg("format", |format| format.default_value("json")))]
    Export(View),
}

#[derive(Args)]
struct View {
    /// Only this service's
    #[arg(long, value_name = "NAME")]
    service: Option<String>,
    #[command(flatten)]
    report: ReportOptions,
}

pub fn findings(FindingsOptions { state_dir, action }: &FindingsOptions) -> Result<ExitCode> {
    let act = || {
        let mut database = Database::open(state_dir)?;
        let index = database.index()?;
        match action {
            Action::List { all, view } => view.write(&database, &index, None, *all, table),
            Action::Show { id, view } => view.write(&database, &index, Some(id.trim()), true, in_full),
            Action::Export(view) => view.write(&database, &index, None, true, text::report),
            Action::Mute { ids, undo } => {
                let ids: Vec<_> = ids.iter().map(|id| id.trim().to_owned()).collect();
                ids.iter().filter(|id| !index.mutes.contains(*id)).try_for_each(|id| check_id(&index, None, id))?;
                database.set_muted(&ids, !undo)?;
                let done = if *undo { "Unmuted" } else { "Muted" };
                Output::Stdout.write(&format!("{done} {}.\n", printable(&ids.join(", "))))
            }
        }
    };
    act().with_context(|| state_dir.join(FILE_NAME).display().to_string()).map(|()| ExitCode::SUCCESS)
}

fn check_id(index: &Index, service: Option<&str>, id: &str) -> Result<()> {
    let is_known = index.entries(service).any(|entry| entry.key.id == id);
    ensure!(is_known, "no finding has the id {id}; `racewatch findings list --all` shows those that there are");
    Ok(())
}

impl View {
    fn write(
        &self,
        database: &Database,
        index: &Index,
        id: Option<&str>,
        includes_past: bool,
        as_text: fn(&Report, text::Style) -> String,
    ) -> Result<()> {
        let service = self.service.as_deref();
        if let Some(name) = service {
            let known: Vec<_> = index.services.keys().map(String::as_str).collect();
            ensure!(
                known.contains(&name),
                "no service called {name} has been watched; there are: {}",
                known.join(", ")
            );
        }
        id.map(|id| check_id(index, service, id)).transpose()?;
        let mut output = Output::open(self.report.output.as_deref(), Output::Stdout)?;
        let report = index.report(Query { service, id, includes_past, limit: None }, |key| database.finding(key))?;
        output.write(&match self.report.format {
            Format::Text => as_text(&report, output.style(self.report.benign || id.is_some())),
            Format::Html => page(service, &report, &database.history(service)?),
            _ => output.render(&report, &self.report),
        })
    }
}

fn in_full(report: &Report, style: text::Style) -> String {
    report.findings.iter().map(|finding| text::finding(finding, style)).collect()
}

fn table(report: &Report, style: text::Style) -> String {
    let shown = report.findings.iter().filter(|finding| style.benign || finding.verdict != Verdict::Benign);
    let heading = ["ID", "VERDICT", "KIND", "SERVICE", "COUNT", "LAST SEEN", "WHERE"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(shown.map(row)).collect();
    if rows.len() == 1 {
        return text::summary(report, style);
    }
    let widths: [_; 7] = std::array::from_fn(|n| rows.iter().map(|row| row[n].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; 7]| {
        let cells: Vec<_> = row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}", width.min(80))).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn row(finding: &Finding) -> [String; 7] {
    let tracking = &finding.tracking;
    let last_seen = UNIX_EPOCH + Duration::from_secs(tracking.last_seen.unwrap_or(0).min(u32::MAX.into()));
    let mut frames = finding.events.iter().flat_map(|event| &event.stack);
    let place = finding.variable.clone().or_else(|| frames.clone().find_map(|frame| frame.function.clone()));
    let cells = [
        finding.id.clone(),
        label(finding.verdict) + if tracking.muted { " (muted)" } else { "" },
        label(finding.kind),
        tracking.service.clone().unwrap_or_default(),
        finding.count.to_string(),
        humantime::format_rfc3339_seconds(last_seen).to_string(),
        place.or_else(|| frames.next().map(|frame| format!("{}+{}", frame.module, frame.address))).unwrap_or_default(),
    ];
    cells.map(|cell| printable(&cell))
}
