//! Carries out the decisions: starts and stops workers, hands out the budget, and keeps the archive.

use std::collections::BTreeSet;
use std::sync::mpsc::SyncSender;
use std::time::Instant;

use racewatch_model::Sample;
use racewatch_store::{Archive, Key};
use rustix::thread::CapabilitySet;
use tracing::{error, info, warn};

use crate::budget::{self, Demand};
use crate::child::{Child, ChildId};
use crate::config::Config;
use crate::fleet::wire::Dispatch;
use crate::fleet::{Courier, HiveConfig};
use crate::prevention::Wish;
use crate::protocol::{GuardOutcome, Job, News};
use crate::rota::{self, Move};
use crate::run::Event;
use crate::select::Census;
use crate::service::{Blind, Service};
use crate::unix_time;

const KILL_SWITCH: &str = "off";
const MAX_GUARD_JOBS: usize = 4;
const SAMPLE_SECONDS: u64 = 60;

pub struct Supervisor {
    pub config: Config,
    /// Those of the configuration in its order, then those that have left it.
    services: Vec<Service>,
    pub archive: Archive,
    pub courier: Option<Courier>,
    /// Wakes the link to the hive, which ends when this is taken.
    pub bell: Option<SyncSender<()>>,
    pub is_off: bool,
    pub last_reload_succeeded: bool,
    /// Those that the host has. None until a worker has tried them.
    pub features: Option<BTreeSet<String>>,
    is_ending: bool,
    sees_other_users: bool,
    cpus: f64,
    census: Census,
    unreaped: Vec<(String, Child)>,
    events: SyncSender<Event>,
    began: Instant,
    last_sample: u64,
}

impl Supervisor {
    pub fn new(config: Config, events: SyncSender<Event>, bell: SyncSender<()>) -> Self {
        let capabilities = rustix::thread::capabilities(None);
        let sees_other_users = capabilities.is_ok_and(|sets| sets.effective.contains(CapabilitySet::SYS_PTRACE));
        if !sees_other_users {
            error!("blind to other users' processes; run the daemon as root, or with CAP_SYS_PTRACE");
        }
        let mut supervisor = Self {
            services: config.services.iter().cloned().map(Service::new).collect(),
            archive: Archive::open(config.state_dir.clone(), config.store_bytes, unix_time()),
            courier: config.hive.clone().map(Courier::new),
            bell: Some(bell),
            config,
            is_off: false,
            last_reload_succeeded: true,
            features: None,
            is_ending: false,
            sees_other_users,
            // The host's, whatever the daemon's own affinity or quota.
            cpus: <procfs::KernelStats as procfs::CurrentSI>::current().map_or(1, |it| it.cpu_time.len()) as f64,
            census: Census::new(),
            unreaped: Vec::new(),
            events,
            began: Instant::now(),
            last_sample: 0,
        };
        supervisor.services.iter_mut().for_each(|service| service.suppress(&mut supervisor.archive));
        supervisor.drop_unwanted_mutes();
        supervisor
    }

    pub fn services(&self) -> &[Service] {
        &self.services[..self.config.services.len()]
    }

    pub fn blindness<'a>(&self, service: &'a Service) -> impl Iterator<Item = (Blind, &'a str)> + use<'a> {
        let unprivileged =
            (Blind::Privileges, "the daemon lacks CAP_SYS_PTRACE, so it cannot see other users' processes");
        let own = service.blind.as_ref().filter(|_| service.seat.is_allowed);
        (!self.sees_other_users)
            .then_some(unprivileged)
            .into_iter()
            .chain(own.map(|(reason, cause)| (*reason, &**cause)))
    }

    /// A worker goes on undisturbed unless its own settings have changed.
    pub fn reconfigure(&mut self, config: Config) {
        let mut former = std::mem::take(&mut self.services);
        for new in &config.services {
            let known = former.extract_if(.., |service| service.config.name == new.name).next();
            let mut service = known.unwrap_or_else(|| Service::new(new.clone()));
            service.seat.is_stale |= service.config.watch != new.watch;
            (service.config, service.is_removed) = (new.clone(), false);
            service.suppress(&mut self.archive);
            self.services.push(service);
        }
        former.iter_mut().for_each(|service| service.is_removed = true);
        self.services.extend(former);
        self.archive.max_bytes = config.store_bytes;
        if self.config.hive != config.hive {
            self.courier = config.hive.clone().map(Courier::new);
            self.services.iter_mut().for_each(Service::forget_counsel);
        }
        // A fresh census would drop the processes that still run the release before the one that `exe` links to.
        let selectors = |config: &Config| config.services.iter().map(|it| it.selector.clone()).collect::<Vec<_>>();
        if selectors(&self.config) != selectors(&config) {
            self.census = Census::new();
        }
        self.config = config;
        self.drop_unwanted_mutes();
        self.ring();
    }

    fn drop_unwanted_mutes(&mut self) {
        if !self.config.hive.as_ref().is_some_and(|hive| hive.accepts_mutes) {
            self.archive.mute_for_fleet(BTreeSet::new());
        }
    }

    fn ring(&self) {
        self.bell.iter().for_each(|bell| _ = bell.try_send(()));
    }

    /// What to tell the hive, if there is one.
    pub fn dispatch(&mut self, unix_ms: u64) -> Option<(HiveConfig, Dispatch)> {
        let courier = self.courier.as_mut()?;
        let services = self.services.iter().filter(|service| !service.is_removed);
        let services: Vec<_> = services.map(|it| (&*it.config.name, it.worker.is_some())).collect();
        Some((courier.config.clone(), courier.compose(&mut self.archive, &services, unix_ms)))
    }

    pub fn pass_on_counsel(&mut self) {
        self.services.iter_mut().for_each(|service| service.counsel(self.courier.as_ref(), self.archive.index()));
    }

    /// Looks at the kill switch, the host's processes and the database.
    pub fn scan(&mut self) {
        let now = self.began.elapsed();
        let is_off = self.config.state_dir.join(KILL_SWITCH).symlink_metadata().is_ok();
        match (std::mem::replace(&mut self.is_off, is_off), is_off) {
            (false, true) => warn!("the kill switch is engaged: watching stops, and all guards are lifted"),
            (true, false) => info!("the kill switch is released"),
            _ => {}
        }
        let mut chosen = self.census.scan(&self.config, now).into_iter();
        let limit = self.config.worker_memory_bytes;
        for service in &mut self.services {
            service.populate(chosen.next().unwrap_or_default(), now);
            if service.worker.as_ref().is_some_and(|worker| worker.child.resident_bytes() > limit) {
                let cause = format!("the worker took more than {} MB; raise `workers.memory_mb`", limit >> 20);
                service.kill(Blind::Memory, cause);
            }
        }
        self.sample();
        self.archive.tend(unix_time());
        // A worker tells of each thing once, so only a fresh one can fill a fresh database.
        if self.archive.take_recovery() {
            self.services.iter_mut().for_each(|service| service.seat.is_stale = true);
        }
        self.steer();
        self.prevent();
        self.pass_on_counsel();
        self.services
            .retain(|it| !it.is_removed || it.worker.is_some() || it.guard_job.is_some() || it.prevention.has_guards());
    }

    /// What a worker has found is on the disk before this returns, and so before anyone can be told of it.
    pub fn hear(&mut self, child: ChildId, news: News) {
        let now = self.began.elapsed();
        let is_routine = matches!(news, News::Progress(_) | News::Lessons(_));
        let has_findings = matches!(news, News::Sightings(_));
        if let (Some(courier), News::Lessons(lessons)) = (&mut self.courier, &news) {
            courier.learn(lessons);
        }
        match (self.services.iter_mut().find(|service| owns(service, child)), news) {
            (_, News::Features(features)) => self.features = Some(features),
            (Some(service), News::Guarded(outcomes)) => settle(service, outcomes, &mut self.archive),
            (Some(service), news) if service.worker.as_ref().is_some_and(|worker| worker.child.id == child) => {
                service.hear(news, &mut self.archive, now)
            }
            (Some(service), News::Failed(cause)) => {
                error!(service = service.config.name, ?cause, "cannot see to the guards")
            }
            _ => {}
        }
        if !is_routine {
            self.archive.tend(unix_time());
            self.steer();
        }
        if self.services.iter_mut().fold(false, |any, service| any | std::mem::take(&mut service.has_news)) {
            self.ring();
        }
        if has_findings {
            self.prevent();
        }
    }

    pub fn closed(&mut self, child: ChildId) {
        let now = self.began.elapsed();
        let Some(service) = self.services.iter_mut().find(|service| owns(service, child)) else { return };
        let job = service.guard_job.take_if(|(job, _)| job.id == child).map(|(job, _)| job);
        if let Some(mut child) = job.or_else(|| service.vacate(now)) {
            child.kill();
            self.unreaped.push((service.config.name.clone(), child));
        }
        self.steer();
        self.prevent();
    }

    pub fn begin_to_end(&mut self) {
        self.is_ending = true;
        self.steer();
    }

    pub fn has_workers(&self) -> bool {
        self.services.iter().any(|service| service.worker.is_some() || service.guard_job.is_some())
    }

    fn steer(&mut self) {
        let now = self.began.elapsed();
        self.unreaped.retain_mut(|(service, child)| {
            let status = child.reap();
            if let Some(status) = status.filter(|status| !status.success()) {
                warn!(service, %status, "a worker ended");
            }
            status.is_none()
        });
        let is_on = !self.is_off && !self.is_ending && self.config.host_budget > 0.0;
        for service in &mut self.services {
            service.seat.is_allowed = is_on && !service.is_removed && service.config.budget > 0.0;
        }
        let mut seats: Vec<_> = self.services.iter_mut().map(|service| &mut service.seat).collect();
        for (index, step) in rota::decide(&mut seats, &self.config.limits, now) {
            let service = &mut self.services[index];
            match step {
                // It starts below, once its budget is known.
                Move::Start => {}
                Move::Stop => service.worker.iter_mut().for_each(|worker| worker.child.stop()),
                Move::Kill => {
                    let cause = format!("the worker did not answer for {:?}", self.config.limits.stall);
                    service.kill(Blind::Stalled, cause);
                }
            }
        }
        let watching: Vec<_> = self.services.iter_mut().filter(|service| service.seat.is_watching()).collect();
        let demand = |service: &&mut Service| Demand {
            budget: service.config.budget,
            cores: service.worker.as_ref().map_or(1.0, |worker| worker.meter.cores()),
        };
        let shares =
            budget::divide(self.config.host_budget * self.cpus, &watching.iter().map(demand).collect::<Vec<_>>());
        for (service, share) in watching.into_iter().zip(shares) {
            match service.worker {
                Some(_) => service.direct(share),
                None => service.start(share, self.features.is_none(), &mut self.archive, &self.events, now),
            }
        }
    }

    fn prevent(&mut self) {
        let now = self.began.elapsed();
        // One that was killed may be stuck in the kernel, so it holds up no service but its own.
        let started = self.services.iter().filter_map(|service| Some(service.guard_job.as_ref()?.1));
        let mut jobs = started.filter(|&since| now - since < self.config.limits.stall).count();
        for Service { config, is_removed, processes, prevention, guard_job, .. } in &mut self.services {
            let service = &config.name;
            match guard_job {
                Some((job, since)) if now - *since >= self.config.limits.stall => job.kill(),
                Some(_) => {}
                None if jobs >= MAX_GUARD_JOBS || self.is_ending => {}
                None => {
                    let index = self.archive.index();
                    let is_on = !self.is_off && !*is_removed;
                    let findings =
                        if is_on { config.prevent.choose(index.entries(Some(service))) } else { BTreeSet::new() };
                    let ours = index.services.get(service).map(|state| state.guarded.clone()).unwrap_or_default();
                    let wish = Wish { processes: processes.clone(), findings, lifts_all: self.is_off };
                    let evidence =
                        |id: &String| self.archive.finding(&Key { service: service.clone(), id: id.clone() });
                    let Some(job) = prevention.job(wish, &ours, now, evidence) else { continue };
                    // Stored first, so that a later daemon knows these guards for its own.
                    self.archive
                        .change(service, |state| state.guarded.extend(job.findings.iter().map(|it| it.id.clone())));
                    self.archive.tend(unix_time());
                    match Child::spawn(Job::Guard(job), service, self.events.clone()) {
                        Ok(child) => (*guard_job, jobs) = (Some((child, now)), jobs + 1),
                        Err(error) => error!(service, %error, "cannot start a worker to see to the guards"),
                    }
                }
            }
        }
    }

    fn sample(&mut self) {
        let time = unix_time() / SAMPLE_SECONDS * SAMPLE_SECONDS;
        if std::mem::replace(&mut self.last_sample, time) == time {
            return;
        }
        for Service { config, worker, .. } in &self.services {
            if let Some((worker, state)) = worker.as_ref().zip(self.archive.index().services.get(&config.name)) {
                let (cost_percent, budget_percent) = (worker.meter.cost() * 100.0, worker.order.budget * 100.0);
                let (candidates, candidates_tested) = (state.coverage.candidates, state.coverage.candidates_tested);
                self.archive
                    .sample(&config.name, Sample { time, cost_percent, budget_percent, candidates, candidates_tested });
            }
        }
    }
}

fn owns(service: &Service, child: ChildId) -> bool {
    service.worker.as_ref().is_some_and(|worker| worker.child.id == child)
        || service.guard_job.as_ref().is_some_and(|(job, _)| job.id == child)
}

fn settle(Service { config, prevention, .. }: &mut Service, outcomes: Vec<GuardOutcome>, archive: &mut Archive) {
    let service = &config.name;
    for outcome in archive.change(service, |state| prevention.settle(outcomes, &mut state.guarded)) {
        let GuardOutcome { process, guarded, active, problems, .. } = outcome;
        if problems.is_empty() {
            info!(service, pid = process.pid.0, ?guarded, active, "guards changed");
        } else {
            warn!(service, pid = process.pid.0, ?guarded, ?problems, "guards are not as configured");
        }
    }
}
