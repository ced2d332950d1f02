//! `findings`: what a hive has stored, or a daemon, whether or not that runs.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, Subcommand};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use racewatch_daemon::config::DEFAULT_STATE_DIR;
use racewatch_daemon::fleet::Client;
use racewatch_daemon::fleet::wire::{self, Muting};
use racewatch_daemon::{label, routes::page};
use racewatch_model::Sample;
use racewatch_model::report::{Finding, Report, Verdict};
use racewatch_report::text::{self, printable};
use racewatch_store::{Database, FILE_NAME, Index, Query, unknown_id};

use super::hive::Remote;
use crate::cli::{Format, ReportOptions};
use crate::output::Output;

#[derive(Args)]
#[command(mut_args(|option| option.global(true)))]
pub struct FindingsOptions {
    /// The daemon's `state_dir`
    #[arg(long, value_name = "DIR", default_value = DEFAULT_STATE_DIR, conflicts_with = "hive")]
    state_dir: PathBuf,
    #[command(flatten)]
    remote: Remote,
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
    /// Stop findings from alerting, in every service and build, and with --hive on every host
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

/// Where the findings are.
enum Source {
    Store(Database, Index),
    Hive(Client),
}

pub fn findings(FindingsOptions { state_dir, remote, action }: &FindingsOptions) -> Result<ExitCode> {
    let client = remote.client()?;
    let place = client.as_ref().map_or_else(|| state_dir.join(FILE_NAME).display().to_string(), |it| it.url().into());
    let act = || {
        let mut source = match client {
            Some(client) => Source::Hive(client),
            None => Database::open(state_dir).and_then(|it| it.index().map(|index| Source::Store(it, index)))?,
        };
        match action {
            Action::List { all, view } => view.write(&source, None, *all, table),
            Action::Show { id, view } => view.write(&source, Some(id.trim()), true, in_full),
            Action::Export(view) => view.write(&source, None, true, text::report),
            Action::Mute { ids, undo } => {
                let ids: Vec<_> = ids.iter().map(|id| id.trim().to_owned()).collect();
                let done = format!("{} {}.\n", if *undo { "Unmuted" } else { "Muted" }, printable(&ids.join(", ")));
                source.mute(Muting { ids, is_muted: !undo })?;
                Output::Stdout.write(&done)
            }
        }
    };
    act().context(place).map(|()| ExitCode::SUCCESS)
}

impl Source {
    fn report(&self, query: Query) -> Result<Report> {
        match self {
            Self::Store(database, index) => {
                let services: Vec<_> = index.services.keys().map(String::as_str).collect();
                query.mistake(&services, index.entries(query.service)).map_or(Ok(()), |it| Err(anyhow!(it)))?;
                Ok(index.report(query, |key| database.finding(key))?)
            }
            Self::Hive(client) => client.get(&format!("{}{}", wire::FINDINGS, parameters(query))),
        }
    }

    fn history(&self, service: Option<&str>) -> Result<Vec<Sample>> {
        match self {
            Self::Store(database, _) => Ok(database.history(service)?),
            Self::Hive(client) => {
                client.get(&format!("{}{}", wire::HISTORY, parameters(Query { service, ..Query::default() })))
            }
        }
    }

    fn mute(&mut self, muting: Muting) -> Result<()> {
        let (database, index) = match self {
            Self::Store(database, index) => (database, index),
            Self::Hive(client) => return client.put(wire::MUTES, &muting),
        };
        for id in muting.ids.iter().filter(|id| !index.mutes.contains(*id)) {
            ensure!(index.summaries.keys().any(|key| key.id == *id), unknown_id(id));
        }
        let by_hive = muting.ids.iter().find(|id| index.services.values().any(|state| state.muted.contains(*id)));
        if let Some(id) = by_hive.filter(|_| !muting.is_muted) {
            bail!("the hive has muted {id} for the whole fleet; undo that first, with --hive URL");
        }
        Ok(database.set_muted(&muting.ids, muting.is_muted)?)
    }
}

fn parameters(Query { service, id, includes_past, .. }: Query) -> String {
    let pair =
        |name, value: Option<&str>| value.map(|it| format!("&{name}={}", utf8_percent_encode(it, NON_ALPHANUMERIC)));
    format!(
        "?all={includes_past}{}",
        String::from_iter([pair("service", service), pair("id", id)].into_iter().flatten())
    )
}

impl View {
    fn write(
        &self,
        source: &Source,
        id: Option<&str>,
        includes_past: bool,
        as_text: fn(&Report, text::Style) -> String,
    ) -> Result<()> {
        let service = self.service.as_deref();
        let report = source.report(Query { service, id, includes_past, limit: None })?;
        let mut output = Output::open(self.report.output.as_deref(), Output::Stdout)?;
        output.write(&match self.report.format {
            Format::Text => as_text(&report, output.style(self.report.benign || id.is_some())),
            Format::Html => page(service, &report, &source.history(service)?),
            _ => output.render(&report, &self.report),
        })
    }
}

fn in_full(report: &Report, style: text::Style) -> String {
    report.findings.iter().map(|finding| text::finding(finding, style)).collect()
}

fn table(report: &Report, style: text::Style) -> String {
    let shown = report.findings.iter().filter(|finding| style.benign || finding.verdict != Verdict::Benign);
    let heading = ["ID", "VERDICT", "KIND", "SERVICE", "HOSTS", "COUNT", "LAST SEEN", "WHERE"].map(String::from);
    let rows: Vec<_> = [heading].into_iter().chain(shown.map(row)).collect();
    if rows.len() == 1 {
        return text::summary(report, style);
    }
    let widths: [_; 8] = std::array::from_fn(|n| rows.iter().map(|row| row[n].chars().count()).max().unwrap_or(0));
    let is_fleet = report.findings.iter().any(|finding| finding.tracking.hosts.is_some());
    let line = |row: &[String; 8]| {
        let columns = row.iter().zip(widths).zip(&rows[0]).filter(|(_, heading)| is_fleet || *heading != "HOSTS");
        let cells: Vec<_> = columns.map(|((cell, width), _)| format!("{cell:0$}", width.min(80))).collect();
        cells.join("  ").trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

fn row(finding: &Finding) -> [String; 8] {
    let tracking = &finding.tracking;
    let last_seen = UNIX_EPOCH + Duration::from_secs(tracking.last_seen.unwrap_or(0).min(u32::MAX.into()));
    let mut frames = finding.events.iter().flat_map(|event| &event.stack);
    let place = finding.variable.clone().or_else(|| frames.clone().find_map(|frame| frame.function.clone()));
    let cells = [
        finding.id.clone(),
        label(finding.verdict) + if tracking.muted { " (muted)" } else { "" },
        label(finding.kind),
        tracking.service.clone().unwrap_or_default(),
        tracking.hosts.map(|hosts| hosts.to_string()).unwrap_or_default(),
        finding.count.to_string(),
        humantime::format_rfc3339_seconds(last_seen).to_string(),
        place.or_else(|| frames.next().map(|frame| format!("{}+{}", frame.module, frame.address))).unwrap_or_default(),
    ];
    cells.map(|cell| printable(&cell))
}
