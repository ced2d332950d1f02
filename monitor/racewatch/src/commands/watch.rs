//! `attach` and `run`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use racewatch_model::Pid;
use racewatch_model::report::{Coverage, Finding, Report, SCHEMA, Verdict};
use racewatch_probe::{Error, Kernel, Process, scheduling};
use racewatch_report::suppressions::Suppressions;

use super::guard::{self, Prevention};
use super::live::Live;
use super::lookout::{Desk, Lookout};
use super::parse_file;
use crate::cli::{Format, GuardOptions, Until, WatchOptions};
use crate::output::Output;
use crate::session::{Query, Session, Settings, Signals};

/// The status that ThreadSanitizer exits with too.
pub const CONFIRMED: u8 = 66;

/// Everything that can be checked before a target is touched.
struct Job<'a> {
    options: &'a WatchOptions,
    output: Output,
    settings: Settings,
    signals: Signals,
    prevention: Prevention,
}

pub fn attach(pid: Pid, options: &WatchOptions) -> Result<ExitCode> {
    let process = Process::open(pid)?;
    let job = Job::prepare(options, Output::Stdout, Vec::new())?;
    let report = job.watch(Kernel::start()?, process, true)?;
    Ok(if has_confirmed(&report) { CONFIRMED.into() } else { ExitCode::SUCCESS })
}

pub fn run(command: &[OsString], options: &WatchOptions, guards: &GuardOptions) -> Result<ExitCode> {
    let to_guard = guards.guard.as_ref().map(|report| guard::choose(report, &guards.finding)).transpose()?;
    let mut job = Job::prepare(options, Output::Stderr, to_guard.unwrap_or_default())?;
    job.settings.is_starting = true;
    let kernel = Kernel::start()?;
    let name = command[0].to_string_lossy();
    let mut target = Command::new(&command[0]);
    job.signals.bequeath(target.args(&command[1..]));
    let mut child = job.prevention.spawn(&mut target).with_context(|| format!("cannot start {name}"))?;
    let pid = Pid(child.id());
    let signals = job.signals.clone();
    let watched = match Process::open(pid) {
        Err(Error::Zombie(_)) => job.report_nothing(),
        opened => opened.map_err(Into::into).and_then(|process| job.watch(kernel, process, false)),
    };
    // Whatever became of the watching, the command runs to its own end.
    let status = signals.wait_for(&mut child)?;
    let own_status = status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1);
    Ok(if has_confirmed(&watched?) { CONFIRMED } else { own_status as u8 }.into())
}

fn has_confirmed(report: &Report) -> bool {
    report.findings.iter().any(|finding| Until::Any.is_met_by(finding))
}

fn verdicts(findings: &[Finding]) -> impl Iterator<Item = Verdict> {
    findings.iter().map(|finding| finding.verdict)
}

fn empty_report(options: &WatchOptions) -> Report {
    let coverage = Coverage { budget_percent: options.budget.0 * 100.0, ..Coverage::default() };
    Report { schema: SCHEMA, targets: Vec::new(), coverage, findings: Vec::new() }
}

impl Until {
    fn is_met_by(self, finding: &Finding) -> bool {
        finding.verdict == Verdict::Confirmed
            && match self {
                Self::Any => true,
                Self::Kind(kind) => finding.is_a(kind),
            }
    }
}

impl<'a> Job<'a> {
    fn prepare(options: &'a WatchOptions, default: Output, to_guard: Vec<Finding>) -> Result<Self> {
        let began = scheduling::now();
        let suppressions =
            options.suppressions.as_ref().map(|path| parse_file(path, Suppressions::parse)).transpose()?;
        let settings = Settings {
            began,
            budget: options.budget,
            focus: options.focus.iter().map(|what| Query::parse(what)).collect::<Result<_>>()?,
            suppressions: suppressions.unwrap_or_default(),
            debug: options.debug.search(),
            is_starting: false,
            is_open_ended: false,
        };
        let output = Output::open(options.report.output.as_deref(), default)?;
        let prevention = Prevention::new(options.prevent, to_guard);
        Ok(Self { options, output, settings, signals: Signals::catch()?, prevention })
    }

    fn watch(self, kernel: Kernel, process: Process, is_attached: bool) -> Result<Report> {
        let Self { options, output, settings, signals, mut prevention } = self;
        let root = process.pid;
        let streams = output.is_terminal() && options.report.format == Format::Text;
        let mut live = Live::new(is_attached, streams.then(|| output.style(options.report.benign)));
        let lookout = Lookout::new(Desk { output, so_far: empty_report(options) });
        // A command that racewatch has started is waited for in any case, and its end ends a stall too.
        if is_attached {
            lookout.post(options.report.clone())?;
        }
        let mut session = Session::start(kernel, process, settings, signals)?;
        let mut failure = None;
        loop {
            match session.step(options.duration) {
                Ok(true) => live.show(&session, &mut lookout.desk().output),
                Ok(false) => break,
                Err(error) => break failure = Some(error),
            }
            if !verdicts(session.findings()).eq(verdicts(&lookout.desk().so_far.findings)) {
                let so_far = session.report();
                lookout.desk().so_far = so_far;
            }
            prevention.step(root, session.now(), session.findings());
            prevention.patrol(root, &mut session);
            if options.until.is_some_and(|until| session.findings().iter().any(|finding| until.is_met_by(finding))) {
                break;
            }
        }
        let mut output = lookout.dismiss();
        let report = session.finish();
        let text = output.render(&report, &options.report);
        output.write(&live.finish(&report).unwrap_or(text))?;
        failure.map_or(Ok(report), Err)
    }

    fn report_nothing(mut self) -> Result<Report> {
        let mut report = empty_report(self.options);
        report.coverage.blind.push("The command ended before it could be watched.".into());
        self.output.write(&self.output.render(&report, &self.options.report))?;
        Ok(report)
    }
}
