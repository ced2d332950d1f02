//! `/metrics`. Findings and services are the whole fleet's, and so the same on every replica.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hyper::{Response, StatusCode};
use racewatch_daemon::families::Families;
use racewatch_daemon::lock;
use racewatch_model::report::Coverage;

use crate::replica::Replica;
use crate::view;

const OUTCOMES: [&str; 5] = ["ok", "unauthorized", "refused", "limited", "failed"];

#[derive(Default)]
pub struct Counters([AtomicU64; OUTCOMES.len()]);

impl Counters {
    pub fn count(&self, status: StatusCode) {
        let outcome = match status.as_u16() {
            ..400 => 0,
            401 | 403 => 1,
            429 | 507 => 3,
            400..500 => 2,
            500.. => 4,
        };
        self.0[outcome].fetch_add(1, Relaxed);
    }
}

impl Replica {
    pub fn metrics(&self) -> Response<String> {
        let is_healthy = self.is_healthy.load(Relaxed) && self.database.with(|it| self.read_variants(it)).is_ok();
        let (variants, mutes) = (lock(&self.variants).clone(), lock(&self.mutes).clone());
        let fleet = lock(&self.roster).fleet();
        let services = fleet.services();

        let mut families = Families::default();
        families.add_findings(services.keys().copied(), view::entries(&variants, &services, &mutes.ids).into_iter());
        let labels = |service| vec![("service", service)];
        let hosts = services.iter().map(|(name, service)| (labels(*name), service.watched.len() as f64));
        families.add("racewatch_hive_hosts", "Hosts that watch the service now.", hosts);
        let covered: Vec<_> = services.keys().map(|name| (*name, view::coverage(&services, Some(name)))).collect();
        let mut each = |name: &str, help: &str, value: fn(&Coverage) -> f64| {
            families.add(name, help, covered.iter().map(|(service, coverage)| (labels(service), value(coverage))));
        };
        each("racewatch_hive_cost_ratio", "The hosts' mean cost of watching.", |it| it.cost_percent / 100.0);
        each("racewatch_hive_candidates", "Candidates, summed over hosts.", |it| it.candidates as f64);
        each("racewatch_hive_candidates_tested", "Those tested, summed over hosts.", |it| it.candidates_tested as f64);
        let counts = OUTCOMES.iter().zip(&self.counters.0);
        let counts = counts.map(|(outcome, count)| (vec![("outcome", *outcome)], count.load(Relaxed) as f64));
        families.add("racewatch_hive_requests_total", "Requests to this replica.", counts);
        families.add_one("racewatch_hive_database_healthy", "Whether this replica reaches its database.", is_healthy);
        families.response()
    }
}
