//! `/metrics`. The series depend on the configuration alone: all exist from the start, and no label comes from a
//! target.

use std::collections::HashMap;

use racewatch_model::FEATURES;
use racewatch_model::report::{Coverage, Kind, Verdict};
use racewatch_store::Entry;

use crate::families::Families;
use crate::label;
use crate::service::{Blind, Service};
use crate::supervisor::Supervisor;

const VERDICTS: [Verdict; 3] = [Verdict::Confirmed, Verdict::Suspected, Verdict::Benign];

impl Families {
    pub(crate) fn of(supervisor: &Supervisor) -> Self {
        let mut families = Self::default();
        let index = supervisor.archive.index();
        families.add_findings(supervisor.services().iter().map(|it| &*it.config.name), index.entries(None));
        families.add_services(supervisor);
        if let Some(courier) = &supervisor.courier {
            families.add_one(
                "racewatch_hive_reachable",
                "Whether the hive took the last report.",
                courier.is_in_touch(),
            );
            let help = "Findings that the hive does not have as they are now.";
            families.add_one("racewatch_hive_undelivered_findings", help, courier.undelivered(index).count() as f64);
        }
        let has = |name| supervisor.features.as_ref().map_or(f64::NAN, |present| present.contains(name).into());
        let help = "Whether the host has what `racewatch doctor` lists by this name. NaN until a worker has started.";
        families.add("racewatch_feature", help, FEATURES.map(|name| (vec![("name", name)], has(name))));
        let is_stored = supervisor.archive.trouble().is_none();
        families.add_one("racewatch_store_healthy", "Whether findings are being stored.", is_stored);
        let help = "Whether the last reload of the configuration took effect.";
        families.add_one("racewatch_config_last_reload_successful", help, supervisor.last_reload_succeeded);
        families.add_one("racewatch_kill_switch_engaged", "Whether the file `off` exists.", supervisor.is_off);
        families
    }

    pub fn add_findings<'a>(
        &mut self,
        services: impl Iterator<Item = &'a str>,
        entries: impl Iterator<Item = Entry<'a>>,
    ) {
        let mut counts = HashMap::new();
        for entry in entries.filter(|entry| entry.is_current && !entry.is_muted) {
            *counts.entry((&*entry.key.service, entry.summary.kind, entry.summary.verdict)).or_insert(0.0) += 1.0;
        }
        let (kinds, verdicts) = (Kind::ALL.map(|it| (it, label(it))), VERDICTS.map(|it| (it, label(it))));
        let mut series = Vec::new();
        for service in services {
            for (kind, kind_label) in &kinds {
                for (verdict, verdict_label) in &verdicts {
                    let count = counts.get(&(service, *kind, *verdict)).copied().unwrap_or(0.0);
                    series
                        .push((vec![("kind", &**kind_label), ("service", service), ("verdict", verdict_label)], count));
                }
            }
        }
        self.add("racewatch_findings", "Findings in the build that runs now, without the muted ones.", series);
    }

    fn add_services(&mut self, supervisor: &Supervisor) {
        let services = supervisor.services();
        let mut each = |name: &str, help: &str, value: &dyn Fn(&Service) -> f64| {
            self.add(name, help, services.iter().map(|it| (vec![("service", &*it.config.name)], value(it))));
        };
        let covered = |service: &Service, field: fn(&Coverage) -> u64| {
            supervisor.archive.index().services.get(&service.config.name).map_or(0, |it| field(&it.coverage)) as f64
        };
        each("racewatch_processes", "Processes that the service selects.", &|it| it.processes.len() as f64);
        each("racewatch_processes_watched", "Processes that are watched now, with their children.", &|it| {
            it.worker.as_ref().map_or(0.0, |worker| worker.progress.processes as f64)
        });
        each("racewatch_cost_ratio", "Recent cost of watching, as a part of the service's CPU time.", &|it| {
            it.worker.as_ref().map_or(0.0, |worker| worker.meter.cost())
        });
        each("racewatch_budget_ratio", "The most that watching may cost, after the host's budget.", &|it| {
            it.worker.as_ref().map_or(it.config.budget, |worker| worker.order.budget)
        });
        each("racewatch_candidates", "Sites and pairs that could race.", &|it| covered(it, |it| it.candidates));
        each("racewatch_candidates_tested", "Candidates that were put to a witness.", &|it| {
            covered(it, |it| it.candidates_tested)
        });
        each("racewatch_watches_total", "Addresses and sites watched.", &|it| it.totals.watches as f64);
        each("racewatch_dropped_events_total", "Records and findings lost for want of room.", &|it| {
            it.totals.dropped_events as f64
        });
        each("racewatch_worker_restarts_total", "Workers that failed.", &|it| it.totals.restarts as f64);
        each("racewatch_guards", "Guards at work, over all processes.", &|it| it.prevention.active_guards() as f64);
        each("racewatch_guards_missing", "Findings that should be guarded and are not, over all processes.", &|it| {
            it.prevention.missing_guards() as f64
        });
        each("racewatch_guard_passes_total", "Times that a guard was taken.", &|it| it.prevention.passes.all as f64);
        each("racewatch_guard_delays_total", "Passes that waited for another thread.", &|it| {
            it.prevention.passes.delayed as f64
        });
        each("racewatch_guard_timeouts_total", "Passes that gave up waiting.", &|it| {
            it.prevention.passes.timed_out as f64
        });

        let reasons = Blind::ALL.map(|reason| (reason, label(reason)));
        let series = services.iter().flat_map(|service| {
            reasons.iter().map(move |(reason, label)| {
                let is_blind = supervisor.blindness(service).any(|(present, _)| present == *reason);
                (vec![("reason", &**label), ("service", &*service.config.name)], is_blind.into())
            })
        });
        self.add("racewatch_blind", "Whether the service, or part of it, cannot be watched.", series);
    }
}
