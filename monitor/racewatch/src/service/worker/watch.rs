//! Runs one session over all the processes of a service, and tells the daemon how it goes.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use racewatch_daemon::fleet::MAX_HEARD;
use racewatch_daemon::protocol::{self, HEARTBEAT, News, Order, Progress, WatchSettings};
use racewatch_daemon::select::ProcessId;
use racewatch_daemon::unix_time;
use racewatch_engine::Share;
use racewatch_model::report::{Finding, Report};
use racewatch_model::{BuildId, Lease, Lesson};
use racewatch_probe::{Kernel, Process, scheduling};
use racewatch_report::suppressions::Suppressions;
use racewatch_store::Sighting;

use super::builds::Builds;
use super::sightings::Told;
use super::{open, tell};
use crate::cli::DebugOptions;
use crate::commands::guard::widen;
use crate::session::{Session, Settings, Signals};

/// Lessons come soon at first, when the search learns the most, and then ever more rarely.
const FIRST_LESSONS: Duration = Duration::from_secs(4);
const LESSON_INTERVAL: Duration = Duration::from_secs(60);

struct Watcher {
    settings: WatchSettings,
    signals: Signals,
    /// These two wait for the first process that can be watched.
    kernel: Option<Kernel>,
    lessons: Vec<Lesson>,
    session: Option<Session>,
    /// Each with the reason why it cannot be watched, if there is one.
    processes: BTreeMap<ProcessId, Option<String>>,
    budget: f64,
    guarded: Vec<Finding>,
    leases: BTreeMap<BuildId, Lease>,
    /// The fleet's lessons that the budget has yet to pay for. Those that say the most are last.
    homework: Vec<Lesson>,
    builds: Builds,
    told: Told,
}

pub fn watch(settings: WatchSettings, lessons: Vec<Lesson>, first: Order) -> Result<()> {
    let (signals, kernel) = (Signals::catch()?, Some(Kernel::start()?));
    tell(News::Ready)?;
    let orders = listen(signals.clone())?;
    let (processes, budget, guarded, leases, homework, builds, told) = Default::default();
    let mut watcher = Watcher {
        settings,
        signals,
        kernel,
        lessons,
        session: None,
        processes,
        budget,
        guarded,
        leases,
        homework,
        builds,
        told,
    };
    watcher.obey(first)?;
    let (mut next_beat, mut next_lessons) = (Duration::ZERO, scheduling::now() + FIRST_LESSONS);
    loop {
        let now = scheduling::now();
        if now >= next_beat {
            next_beat = now + HEARTBEAT;
            let report = watcher.session.as_mut().map(Session::report);
            watcher.tell(report)?;
            watcher.patrol()?;
            if let Some(session) = &mut watcher.session {
                session.lease(&watcher.leases);
                session.study(&mut watcher.homework, HEARTBEAT);
            }
            watcher.builds.refresh(watcher.budget)?;
        }
        if let Some(session) = &mut watcher.session {
            if now >= next_lessons {
                next_lessons = now + session.now().clamp(FIRST_LESSONS, LESSON_INTERVAL);
                tell(News::Lessons(session.lessons()))?;
                if session.is_outworn() {
                    tell(News::Outworn)?;
                }
            }
            session.step(None)?;
        }
        match orders.recv_timeout(if watcher.session.is_some() { Duration::ZERO } else { HEARTBEAT }) {
            Ok(order) => watcher.obey(order)?,
            Err(RecvTimeoutError::Timeout) if !watcher.signals.ask_to_end() => {}
            Err(_) => break,
        }
    }
    let Some(session) = watcher.session.take() else { return Ok(()) };
    tell(News::Lessons(session.lessons()))?;
    watcher.tell(Some(session.finish()))
}

/// The channel closes with the pipe.
fn listen(signals: Signals) -> io::Result<Receiver<Order>> {
    let (sender, orders) = mpsc::channel();
    thread::Builder::new().name("orders".into()).spawn(move || {
        while let Ok(Some(order)) = protocol::receive(&mut io::stdin().lock()) {
            let _ = sender.send(order);
            signals.ring();
        }
        drop(sender);
        signals.ring();
    })?;
    Ok(orders)
}

impl Watcher {
    fn obey(&mut self, Order { processes, budget, guarded, leases, lessons }: Order) -> Result<()> {
        (self.budget, self.guarded, self.leases) = (budget, guarded, leases);
        if !lessons.is_empty() {
            self.homework.extend(lessons);
            self.homework.sort_by_key(|lesson| lesson.standing);
            self.homework.drain(..self.homework.len().saturating_sub(MAX_HEARD));
        }
        self.processes.retain(|id, _| processes.contains(id));
        for &id in &processes {
            if !self.processes.contains_key(&id) {
                let refusal = self.adopt(id, Share(budget)).err().filter(|_| id.is_running());
                self.processes.insert(id, refusal.map(|error| format!("{error:#}")));
            }
        }
        if let Some(session) = &mut self.session {
            session.set_budget(Share(budget));
            session.lease(&self.leases);
        }
        self.builds.follow(&processes)
    }

    fn adopt(&mut self, id: ProcessId, budget: Share) -> Result<()> {
        let Some(process) = open(id)? else { return Ok(()) };
        check_readable(&process)?;
        if let Some(session) = &mut self.session {
            return session.adopt(process);
        }
        let WatchSettings { suppressions, debug_dirs, debuginfod } = self.settings.clone();
        let settings = Settings {
            began: scheduling::now(),
            budget,
            focus: Vec::new(),
            suppressions: Suppressions::parse(&suppressions)?,
            debug: DebugOptions { debug_dir: debug_dirs, debuginfod }.search(),
            is_starting: false,
            is_open_ended: true,
        };
        // A session that fails to start takes its kernel with it.
        let kernel = self.kernel.take().map_or_else(Kernel::start, Ok)?;
        let session = self.session.insert(Session::start(kernel, process, settings, self.signals.clone())?);
        session.learn(std::mem::take(&mut self.lessons));
        Ok(())
    }

    /// What a guard has missed is stored with its finding, and the daemon then extends the guard.
    fn patrol(&mut self) -> Result<()> {
        let Some(session) = &mut self.session else { return Ok(()) };
        for finding in &mut self.guarded {
            if widen(session, finding, |_| true).is_some() {
                let (builds, finding) = (self.builds.of(finding), Finding { count: 0, ..finding.clone() });
                tell(News::Sightings(vec![Sighting { finding, builds, time: unix_time(), is_withdrawal: false }]))?;
            }
        }
        Ok(())
    }

    fn tell(&mut self, report: Option<Report>) -> Result<()> {
        let (findings, coverage) = report.map(|report| (report.findings, report.coverage)).unwrap_or_default();
        let mut sightings = self.told.news(findings, unix_time(), |finding| self.builds.of(finding));
        for Sighting { finding, builds, .. } in &mut sightings {
            // New evidence replaces the old in the store, and must not narrow the guard of the next process.
            let guarded = self.guarded.iter().filter(|it| it.id == finding.id && self.builds.of(it) == *builds);
            for event in guarded.flat_map(|it| &it.related) {
                if finding.related.iter().all(|known| known.stack.first() != event.stack.first()) {
                    finding.related.push(event.clone());
                }
            }
        }
        if !sightings.is_empty() {
            tell(News::Sightings(sightings))?;
        }
        let refusal = self.processes.values().flatten().next().cloned();
        let processes = self.session.as_ref().map_or(0, Session::processes);
        tell(News::Progress(Box::new(Progress { coverage, processes, refusal })))
    }
}

/// A session would go on without the program's own code, and the service would look clean.
fn check_readable(process: &Process) -> Result<()> {
    let (executable, mappings) = (process.executable()?, process.mappings()?);
    let opened = mappings.iter().find(|it| it.executable && it.path == executable).map(|it| process.mapped_file(it));
    opened.transpose().map(drop).with_context(|| {
        format!("cannot read {}; give the daemon CAP_DAC_READ_SEARCH and CAP_SYS_ADMIN", executable.display())
    })
}
