//! Stores a host's dispatch, and answers it.
//!
//! Each row of a host is overwritten with what the host says now, in one transaction that ends before the answer
//! leaves. So a dispatch that is repeated changes nothing, and one that was answered is never lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;
use hyper::StatusCode;
use racewatch_daemon::fleet::wire::{self, Answer, Dispatch, Tally};
use racewatch_daemon::{label, lock};
use racewatch_model::report::{Finding, Tracking};
use racewatch_store::Key;
use serde_json::to_string as json;

use crate::check::{self, MOST_OCCURRENCES};
use crate::replica::{PACE, Replica};
use crate::roster::{LONGEST_DELAY, Member};
use crate::sql::{Connection, NEVER, sql};
use crate::{Refusal, explainer};

/// A host keeps its leases while it misses this many dispatches.
const MISSED_DISPATCHES: u64 = 2;

const INSERT_VARIANT: &str = "
    INSERT INTO hive_variants VALUES ($1, $2, $3, $2, $4, $5, $6, $7, $8, $9, $10, $11, '')
    ON CONFLICT (id, service, variant) DO UPDATE SET weight = $8, is_stripped = $9, due = $10, finding = $11
    WHERE hive_variants.weight < $8";

impl Replica {
    pub fn take(&self, mut dispatch: Dispatch) -> Result<Answer> {
        check::dispatch(&dispatch)?;
        let (host, now, pace) = (&dispatch.host, self.now(), self.pace());
        if !lock(&self.rates).admit(host, self.uptime()) {
            return Err(Refusal(StatusCode::TOO_MANY_REQUESTS, "Reports come too often; wait a moment.".into()).into());
        }
        let services = json(&dispatch.services)?;
        let member = Arc::new(Member {
            stamp: dispatch.stamp,
            seen: now,
            expires: now + 1000 * (MISSED_DISPATCHES + 1) * pace.min(dispatch.interval).max(PACE.0),
            services: std::mem::take(&mut dispatch.services),
            bytes: services.len(),
        });
        if let Some(limit) = lock(&self.roster).excess(host, &member) {
            let sentence = format!("A hive takes up to {limit}; divide the fleet among several.");
            return Err(Refusal(StatusCode::INSUFFICIENT_STORAGE, sentence).into());
        }
        // The same order in every transaction, so that no two can wait for each other.
        dispatch.findings.sort_by(|a, b| a.key.cmp(&b.key));

        let volumes: Vec<_> = self.database.with(|connection| {
            let max_age = 1000 * pace / 5;
            dispatch.builds.keys().map(|id| self.lessons.volume(connection, &id.0, now, max_age)).collect()
        })?;
        let (has_forgotten, wanted) = self.database.transaction(|connection| {
            let has_forgotten = write_host(connection, host, &member, &services, dispatch.previous)?;
            let mut wanted = BTreeSet::new();
            for tally in &dispatch.findings {
                wanted.extend((!write_tally(connection, host, tally, now)?).then(|| tally.key.clone()));
            }
            for ((id, page), volume) in dispatch.builds.iter().zip(&volumes) {
                volume.write(connection, &id.0, &page.notes, now)?;
            }
            Ok((has_forgotten, wanted))
        })?;

        // What does not fit comes next time, as its cursor stays.
        let (mut builds, mut room) = (BTreeMap::new(), wire::MAX_NOTES);
        for ((id, asked), volume) in dispatch.builds.iter().zip(&volumes) {
            let page = volume.page(asked.cursor);
            if let Some(left) = room.checked_sub(page.notes.len()).filter(|_| !page.notes.is_empty()) {
                room = left;
                builds.insert(id.clone(), page);
            }
        }
        let mutes = lock(&self.mutes).clone();
        let mutes = (mutes.version != dispatch.mutes).then(|| (*mutes).clone());
        let mut roster = lock(&self.roster);
        roster.enter(host, member.clone());
        let leases = roster.leases(host, &member);
        drop(roster);
        Ok(Answer { pace: pace.min(self.pace()), has_forgotten, wanted, leases, builds, mutes })
    }
}

/// The row stays locked, so a host's dispatches take effect one by one.
///
/// True if the `previous` dispatch is not here, as after a restore from a backup. That stamp is then kept as `missed`,
/// so that the host hears so again should this answer be lost.
fn write_host(
    connection: &mut dyn Connection,
    host: &str,
    member: &Member,
    services: &str,
    previous: u64,
) -> Result<bool> {
    let statement = "
        INSERT INTO hive_hosts VALUES ($1, $2, $7, $3, $4, $5) ON CONFLICT (name) DO UPDATE
        SET stamp = $2, seen = $3, expires = $4, services = $5,
            missed = CASE WHEN hive_hosts.stamp < $7 THEN $7 ELSE hive_hosts.missed END
        WHERE hive_hosts.stamp <= $2 OR hive_hosts.seen < $3 - $6 RETURNING missed";
    let Member { stamp, seen, expires, .. } = *member;
    let stored = sql!(connection, statement, host, stamp, seen, expires, services, LONGEST_DELAY, previous)?;
    let overtaken = "A later report of this host has come first. If this goes on, two hosts have the same name.";
    let missed = stored.first().ok_or_else(|| Refusal(StatusCode::CONFLICT, overtaken.into()))?.number(0)?;
    Ok(previous > 0 && missed == previous)
}

/// False if its evidence is wanted. While there is none at all, the hive shows what the host said before.
fn write_tally(connection: &mut dyn Connection, host: &str, tally: &Tally, now: u64) -> Result<bool> {
    let Tally { key: Key { service, id }, summary, evidence } = tally;
    let (builds, kind, verdict) = (json(&summary.builds)?, label(summary.kind), label(summary.verdict));
    let (variant, weight) = (wire::digest(format!("{kind} {verdict} {builds}").as_bytes()), summary.weight_of_evidence);
    let known = "SELECT CASE WHEN weight < $4 AND verdict <> 'confirmed' THEN $4 ELSE 0 END
                 FROM hive_variants WHERE id = $1 AND service = $2 AND variant = $3";
    let known = sql!(connection, known, id, service, &variant, weight)?.pop();
    // A stripped host may see more of a race, and yet have no better verdict than before.
    let is_enough = known.as_ref().map(|row| row.number(0)).transpose()? == Some(0);
    match evidence.clone().filter(|_| !is_enough) {
        Some(finding) => {
            let finding =
                Finding { kind: summary.kind, verdict: summary.verdict, tracking: Tracking::default(), ..finding };
            let (stripped, due) = if explainer::is_stripped(&finding) { (1, 0) } else { (0, NEVER) };
            let (text, insert) = (json(&finding)?, INSERT_VARIANT);
            sql!(
                connection, insert, service, id, &variant, &builds, &kind, &verdict, now, weight, stripped, due, &text
            )?;
        }
        None if known.is_none() => return Ok(false),
        None => {}
    }
    // A host that has got its store back has added to it what it counted meanwhile.
    let included = "DELETE FROM hive_sightings
                    WHERE id = $1 AND service = $2 AND host = $3 AND first_seen > $4 AND first_seen <= $5";
    sql!(connection, included, id, service, host, summary.first_seen, summary.last_seen)?;
    let statement = "
        INSERT INTO hive_sightings VALUES ($1, $2, $3, $4, $5, $6, $7, $8)
        ON CONFLICT (id, service, host, first_seen) DO UPDATE
        SET variant = $5, last_seen = $6, occurrences = $7, stands = $8";
    let (count, stands) = (summary.count.min(MOST_OCCURRENCES), u64::from(!summary.is_withdrawn));
    sql!(connection, statement, service, id, host, summary.first_seen, &variant, summary.last_seen, count, stands)?;
    Ok(is_enough || evidence.is_some())
}
