//! The fleet's findings as an operator sees them: one for each id, whichever hosts, services and builds saw it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use hyper::StatusCode;
use racewatch_daemon::lock;
use racewatch_model::Sample;
use racewatch_model::report::{Coverage, Finding, Kind, Report, Tracking, Verdict};
use racewatch_store::{Entry, Key, Query, Summary, side_by_side};
use serde::de::DeserializeOwned;

use crate::Refusal;
use crate::replica::Replica;
use crate::roster::Deployment;
use crate::sql::{Connection, Row, sql};

const BLIND_SENTENCES: usize = 100;

/// One verdict on a finding in one set of builds. Its summary lacks the count and the time of the first sighting.
pub struct Variant {
    /// With the id that operators see.
    key: Key,
    id_on_hosts: String,
    name: String,
    summary: Summary,
}

pub type Services<'a> = BTreeMap<&'a str, Deployment<'a>>;

impl Variant {
    /// It stands on some host, and the service still runs the code in which it was seen.
    fn is_current(&self, services: &Services) -> bool {
        let runs = |service: &Deployment| self.summary.builds.iter().all(|build| service.builds.contains(build));
        !self.summary.is_withdrawn && services.get(&*self.key.service).is_some_and(runs)
    }

    /// The greatest speaks for its finding.
    fn rank(&self, services: &Services) -> (bool, bool, Verdict, u64) {
        (self.is_current(services), !self.summary.is_withdrawn, self.summary.verdict, self.summary.last_seen)
    }

    fn entry(&self, services: &Services, mutes: &BTreeSet<String>) -> Entry<'_> {
        let (key, summary) = (&self.key, &self.summary);
        Entry { key, summary, is_current: self.is_current(services), is_muted: mutes.contains(&key.id) }
    }
}

/// One for each finding in each service.
pub fn entries<'a>(variants: &'a [Variant], services: &Services, mutes: &BTreeSet<String>) -> Vec<Entry<'a>> {
    let findings = variants.chunk_by(|one, other| one.key == other.key);
    let best = findings.filter_map(|variants| variants.iter().max_by_key(|variant| variant.rank(services)));
    best.map(|variant| variant.entry(services, mutes)).collect()
}

pub fn coverage(services: &Services, only: Option<&str>) -> Coverage {
    let chosen = services.iter().filter(|(name, _)| only.is_none_or(|only| only == **name));
    let watched = chosen.clone().flat_map(|(name, service)| service.watched.iter().map(|it| (*name, &it.coverage)));
    let mut coverage = side_by_side(watched);
    let unwatched = chosen.filter(|(_, service)| service.watched.is_empty());
    let unwatched = unwatched.map(|(name, _)| format!("No host is watching {name} now."));
    let told: BTreeSet<_> = std::mem::take(&mut coverage.blind).into_iter().collect();
    coverage.blind = unwatched.chain(told).take(BLIND_SENTENCES).collect();
    if services.is_empty() {
        coverage.blind.push("No host has reported a service yet.".into());
    }
    coverage
}

fn word<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    Ok(serde_json::from_value(row.text(column)?.into())?)
}

impl Replica {
    /// Sorted by id and service.
    pub fn read_variants(&self, connection: &mut dyn Connection) -> Result<Arc<Vec<Variant>>> {
        let query = "
            SELECT service, bug, variant, kind, verdict, builds, coalesce(last_seen, 0), coalesce(stands, 0), id
            FROM hive_variants LEFT JOIN (
                SELECT id, service, variant, max(last_seen) AS last_seen, max(stands) AS stands
                FROM hive_sightings GROUP BY id, service, variant
            ) AS sighted USING (id, service, variant)";
        let variant = |row: &Row| {
            let (kind, verdict): (Kind, Verdict) = (word(row, 3)?, word(row, 4)?);
            let (builds, last_seen, is_withdrawn) = (row.json(5)?, row.number(6)?, row.number(7)? == 0);
            let summary = Summary {
                kind,
                verdict,
                count: 0,
                first_seen: 0,
                last_seen,
                builds,
                is_withdrawn,
                weight_of_evidence: 0,
            };
            Ok(Variant {
                key: Key { service: row.text(0)?, id: row.text(1)? },
                id_on_hosts: row.text(8)?,
                name: row.text(2)?,
                summary,
            })
        };
        let mut variants = sql!(connection, query)?.iter().map(variant).collect::<Result<Vec<_>>>()?;
        variants.sort_by(|a, b| (&a.key.id, &a.key.service, &a.name).cmp(&(&b.key.id, &b.key.service, &b.name)));
        let variants = Arc::new(variants);
        *lock(&self.variants) = variants.clone();
        Ok(variants)
    }

    pub fn report(&self, query: Query) -> Result<Report> {
        let fleet = lock(&self.roster).fleet();
        let services = fleet.services();
        self.database.with(|connection| {
            self.read_mutes(connection)?;
            let (all, mutes) = (self.read_variants(connection)?, lock(&self.mutes).clone());
            let chosen = all.iter().filter(|it| query.service.is_none_or(|service| service == it.key.service));
            let chosen: Vec<_> = chosen.collect();
            let named = |id| chosen.iter().find(|it| it.key.id == id).or(chosen.iter().find(|it| it.id_on_hosts == id));
            let query = Query { id: query.id.map(|id| named(id).map_or(id, |it| &it.key.id)), ..query };
            let names: BTreeSet<_> = services.keys().copied().chain(all.iter().map(|it| &*it.key.service)).collect();
            let known = chosen.iter().map(|variant| variant.entry(&services, &mutes.ids));
            if let Some(mistake) = query.mistake(&Vec::from_iter(names), known) {
                return Err(Refusal(StatusCode::NOT_FOUND, mistake).into());
            }

            let totals = "
                SELECT bug, count(DISTINCT host), CAST(sum(occurrences) AS BIGINT), min(first_seen), max(last_seen)
                FROM hive_sightings JOIN hive_variants USING (id, service, variant)
                WHERE ($1 = '' OR service = $1) AND ($2 = '' OR bug = $2) GROUP BY bug";
            let totals = sql!(connection, totals, query.service.unwrap_or(""), query.id.unwrap_or(""))?;
            let totals = totals.iter().map(|row| Ok((row.text(0)?, row))).collect::<Result<BTreeMap<_, _>>>()?;
            let mut merged = BTreeMap::new();
            for variants in chosen.chunk_by(|one, other| one.key.id == other.key.id) {
                if let Some(row) = totals.get(&variants[0].key.id) {
                    let totals = [row.number(1)?, row.number(2)?, row.number(3)?, row.number(4)?];
                    merged.extend(Merged::of(variants, totals, &services).map(|it| (it.key.id.clone(), it)));
                }
            }
            let entries = merged.values().map(|it| Entry {
                key: &it.key,
                summary: &it.summary,
                ..it.best.entry(&services, &mutes.ids)
            });
            query.report(entries, coverage(&services, query.service), |key| merged[&key.id].evidence(connection))
        })
    }

    /// Oldest first. For all services together, costs and budgets are means and candidates are sums.
    pub fn history(&self, service: Option<&str>) -> Result<Vec<Sample>> {
        let query = "
            SELECT time, CAST(avg(cost_ppm) AS BIGINT), CAST(avg(budget_ppm) AS BIGINT),
                CAST(sum(candidates) AS BIGINT), CAST(sum(candidates_tested) AS BIGINT)
            FROM hive_history WHERE $1 = '' OR service = $1 GROUP BY time ORDER BY time";
        let sample = |row: &Row| {
            let (cost_percent, budget_percent) = (row.number(1)? as f64 / 1e4, row.number(2)? as f64 / 1e4);
            let (time, candidates, candidates_tested) = (row.number(0)?, row.number(3)?, row.number(4)?);
            Ok(Sample { time, cost_percent, budget_percent, candidates, candidates_tested })
        };
        self.database.with(|connection| sql!(connection, query, service.unwrap_or(""))?.iter().map(sample).collect())
    }
}

/// All the variants of one id.
struct Merged<'a> {
    /// With the names of all the services.
    key: Key,
    summary: Summary,
    tracking: Tracking,
    best: &'a Variant,
}

impl<'a> Merged<'a> {
    fn of(
        variants: &[&'a Variant],
        [hosts, count, first_seen, last_seen]: [u64; 4],
        services: &Services,
    ) -> Option<Self> {
        let best = *variants.iter().max_by_key(|variant| variant.rank(services))?;
        let mut names: Vec<_> = variants.iter().map(|variant| &*variant.key.service).collect();
        names.dedup();
        let aliases = variants.iter().map(|it| &it.id_on_hosts).filter(|id| **id != best.key.id).cloned().collect();
        let mut tracking = Tracking { hosts: Some(hosts), aliases, ..Tracking::default() };
        for build in variants.iter().flat_map(|variant| &variant.summary.builds) {
            tracking.builds.entry(build.module.clone()).or_default().insert(build.id.clone());
        }
        let key = Key { service: names.join(", "), id: best.key.id.clone() };
        Some(Self { key, summary: Summary { count, first_seen, last_seen, ..best.summary.clone() }, tracking, best })
    }

    fn evidence(&self, connection: &mut dyn Connection) -> Result<Option<Finding>> {
        let Variant { key, id_on_hosts, name, .. } = self.best;
        let query = "SELECT CASE WHEN explained = '' THEN finding ELSE explained END
                     FROM hive_variants WHERE id = $1 AND service = $2 AND variant = $3";
        let row = sql!(connection, query, id_on_hosts, &key.service, name)?.pop();
        row.map(|row| Ok(Finding { tracking: self.tracking.clone(), ..row.json(0)? })).transpose()
    }
}
