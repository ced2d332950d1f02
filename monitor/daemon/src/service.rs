//! One configured service: its processes, its worker, and what that worker has said.

use std::collections::BTreeSet;
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use racewatch_model::report::Verdict;
use racewatch_report::suppressions::Suppressions;
use racewatch_store::{Archive, Index, Sighting, Supersession};
use tracing::{error, info, warn};

use crate::budget::Meter;
use crate::child::Child;
use crate::config::ServiceConfig;
use crate::fleet::{Bookmarks, Courier};
use crate::label;
use crate::prevention::Prevention;
use crate::protocol::{Job, News, Order, Progress};
use crate::rota::{Phase, Seat};
use crate::run::Event;
use crate::select::ProcessId;
use crate::unix_time;

/// Why a service, or part of it, is not being watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blind {
    /// The daemon cannot tell which program other users' processes run.
    Privileges,
    /// The worker could not start on this host.
    Unsupported,
    Refused,
    Stalled,
    Crashed,
    Memory,
}

impl Blind {
    pub const ALL: [Self; 6] =
        [Self::Privileges, Self::Unsupported, Self::Refused, Self::Stalled, Self::Crashed, Self::Memory];
}

pub struct Worker {
    pub child: Child,
    pub order: Order,
    pub meter: Meter,
    pub progress: Progress,
    bookmarks: Bookmarks,
    is_ready: bool,
    has_listed_builds: bool,
    has_failed: bool,
}

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub watches: u64,
    pub dropped_events: u64,
    pub restarts: u64,
}

pub struct Service {
    pub config: ServiceConfig,
    /// It has left the configuration, and stays until its worker has gone and its guards are lifted.
    pub is_removed: bool,
    pub processes: BTreeSet<ProcessId>,
    pub seat: Seat,
    pub worker: Option<Worker>,
    pub prevention: Prevention,
    /// The worker that sees to the guards, and when it started.
    pub guard_job: Option<(Child, Duration)>,
    pub blind: Option<(Blind, String)>,
    pub totals: Totals,
    /// Something has happened that the hive should hear of at once.
    pub has_news: bool,
    suppressions: Option<Suppressions>,
}

impl Service {
    pub fn new(config: ServiceConfig) -> Self {
        Self {
            config,
            is_removed: false,
            processes: BTreeSet::new(),
            seat: Seat::default(),
            worker: None,
            prevention: Prevention::default(),
            guard_job: None,
            blind: None,
            totals: Totals::default(),
            has_news: false,
            suppressions: None,
        }
    }

    /// A worker cannot let go of a process, so it gives way when one that still runs is no longer the service's.
    pub fn populate(&mut self, processes: BTreeSet<ProcessId>, now: Duration) {
        self.seat.is_stale |= self.processes.difference(&processes).any(|process| process.is_running());
        self.seat.populate(!processes.is_empty(), now);
        if processes.is_empty() {
            self.blind = None;
        }
        self.processes = processes;
    }

    /// Workers leave out what the suppressions match. This withdraws what was stored before those were written.
    pub fn suppress(&mut self, archive: &mut Archive) {
        let (service, text) = (&self.config.name, &self.config.watch.suppressions);
        self.suppressions = Suppressions::parse(text).ok().filter(|_| !text.is_empty());
        let Some(suppressions) = &self.suppressions else { return };
        let standing = archive.index().entries(Some(service)).filter(|entry| !entry.summary.is_withdrawn);
        for (key, builds) in standing.map(|it| (it.key.clone(), it.summary.builds.clone())).collect::<Vec<_>>() {
            if let Some(finding) = archive.finding(&key).filter(|finding| suppressions.matches(finding)) {
                archive.record(service, Sighting { finding, builds, time: unix_time(), is_withdrawal: true });
            }
        }
    }

    pub fn start(
        &mut self,
        budget: f64,
        examines: bool,
        archive: &mut Archive,
        events: &SyncSender<Event>,
        now: Duration,
    ) {
        let service = &self.config.name;
        let order = self.order(budget);
        let lessons = archive.lessons(service);
        let job = Job::Watch { settings: self.config.watch.clone(), lessons, order: order.clone(), examines };
        match Child::spawn(job, service, events.clone()) {
            Ok(child) => {
                info!(service, processes = order.processes.len(), "watching");
                let (meter, progress) = Default::default();
                self.worker = Some(Worker {
                    child,
                    order,
                    meter,
                    progress,
                    bookmarks: Bookmarks::default(),
                    is_ready: false,
                    has_listed_builds: false,
                    has_failed: false,
                });
            }
            Err(error) => {
                self.go_blind(Blind::Crashed, format!("cannot start a worker: {error}"));
                self.seat.vacate(true, now);
            }
        }
    }

    fn order(&self, budget: f64) -> Order {
        let leases = self.worker.as_ref().map(|worker| worker.order.leases.clone()).unwrap_or_default();
        Order {
            processes: self.processes.clone(),
            budget,
            guarded: self.prevention.findings.clone(),
            leases,
            lessons: Vec::new(),
        }
    }

    /// Small changes of the budget are not worth waking the worker for, unless they lower it to what is configured.
    pub fn direct(&mut self, budget: f64) {
        let new = self.order(budget);
        let Some(Worker { child, order, .. }) = &mut self.worker else { return };
        let is_near = (order.budget - budget).abs() <= 0.02 * budget && order.budget <= self.config.budget;
        if (!is_near || order.processes != new.processes || order.guarded != new.guarded) && child.order(new.clone()) {
            *order = new;
        }
    }

    /// Passes on what the hive has said. Without one, the leases end.
    pub fn counsel(&mut self, courier: Option<&Courier>, index: &Index) {
        let Some(worker) = self.worker.as_mut().filter(|worker| worker.has_listed_builds) else { return };
        let mut bookmarks = worker.bookmarks.clone();
        let counsel = courier.map(|courier| courier.counsel(&self.config.name, index, &mut bookmarks));
        let (leases, lessons) = counsel.unwrap_or_default();
        if (leases != worker.order.leases || !lessons.is_empty())
            && worker.child.order(Order { leases: leases.clone(), lessons, ..worker.order.clone() })
        {
            (worker.order.leases, worker.bookmarks) = (leases, bookmarks);
        }
    }

    pub fn forget_counsel(&mut self) {
        self.worker.iter_mut().for_each(|worker| worker.bookmarks = Bookmarks::default());
    }

    pub fn kill(&mut self, reason: Blind, cause: String) {
        if let Some(worker) = self.worker.as_mut().filter(|worker| !worker.has_failed) {
            worker.child.kill();
            worker.has_failed = true;
            self.go_blind(reason, cause);
        }
    }

    fn go_blind(&mut self, reason: Blind, cause: String) {
        let blind = (reason, cause);
        if self.blind.as_ref() != Some(&blind) {
            error!(service = self.config.name, reason = label(reason), cause = ?blind.1, "blind");
        }
        self.blind = Some(blind);
    }

    /// The worker's pipe has closed. Returns the process, which is yet to be reaped.
    pub fn vacate(&mut self, now: Duration) -> Option<Child> {
        if self.seat.phase() != Phase::Stopping {
            self.kill(Blind::Crashed, "the worker died; the log has its exit status".into());
        }
        let worker = self.worker.take()?;
        self.totals.restarts += u64::from(worker.has_failed);
        self.seat.vacate(worker.has_failed, now);
        Some(worker.child)
    }

    pub fn hear(&mut self, news: News, archive: &mut Archive, now: Duration) {
        let Some(worker) = &mut self.worker else { return };
        let service = &self.config.name;
        self.seat.hear(now);
        match news {
            News::Ready => worker.is_ready = true,
            News::Failed(cause) => {
                let reason = if worker.is_ready { Blind::Crashed } else { Blind::Unsupported };
                self.kill(reason, cause);
            }
            // A worker that has seen a bug in the old build would go on showing that evidence for the new one.
            News::Builds(builds) => {
                let is_superseded = archive.observe_builds(service, &builds, unix_time()) == Supersession::Some;
                self.seat.is_stale |= std::mem::replace(&mut worker.has_listed_builds, true) && is_superseded;
                self.has_news = true;
            }
            News::Sightings(sightings) => sightings.into_iter().for_each(|sighting| self.record(sighting, archive)),
            News::Lessons(lessons) => archive.learn(service, lessons),
            News::Progress(progress) => self.progress(*progress, archive),
            News::Outworn => self.seat.is_outworn = true,
            News::Features(_) | News::Guarded(_) => {}
        }
    }

    fn record(&mut self, sighting: Sighting, archive: &mut Archive) {
        let (service, finding) = (&self.config.name, &sighting.finding);
        // The last news of a worker that started before a reload.
        if self.suppressions.as_ref().is_some_and(|suppressions| suppressions.matches(finding)) {
            return;
        }
        let (id, kind, verdict, variable) =
            (finding.id.clone(), finding.kind, finding.verdict, finding.variable.clone());
        let is_withdrawal = sighting.is_withdrawal;
        self.prevention.notice(finding);
        let is_news = archive.record(service, sighting);
        self.has_news |= is_news == Some(true);
        match is_news {
            None => self.totals.dropped_events += 1,
            Some(true) if verdict != Verdict::Benign => {
                let (kind, variable) = (label(kind), variable.unwrap_or_default());
                match verdict {
                    _ if is_withdrawal => info!(service, id, kind, ?variable, "finding withdrawn"),
                    Verdict::Confirmed => warn!(service, id, kind, ?variable, "confirmed finding"),
                    _ => info!(service, id, kind, ?variable, "suspected finding"),
                }
            }
            Some(_) => {}
        }
    }

    fn progress(&mut self, progress: Progress, archive: &mut Archive) {
        let Some(worker) = &mut self.worker else { return };
        let last = std::mem::replace(&mut worker.progress, progress.clone());
        self.totals.watches += progress.coverage.watches.saturating_sub(last.coverage.watches);
        self.totals.dropped_events += progress.coverage.lost_records.saturating_sub(last.coverage.lost_records);
        worker.meter.read(&progress.coverage);
        // A target that kills each worker soon after its start must not look healthy in between.
        let has_recovered =
            !worker.has_failed && progress.coverage.duration_ms >= self.seat.probation().as_millis() as u64;
        match progress.refusal {
            Some(cause) => self.go_blind(Blind::Refused, cause),
            None if has_recovered && self.blind.take().is_some() => {
                info!(service = self.config.name, "no longer blind")
            }
            None => {}
        }
        archive.change(&self.config.name, |state| state.coverage = progress.coverage);
    }
}
