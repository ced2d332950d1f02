//! Keeps the history, and keeps the database from growing for ever. Any replica may do either at any time.

use std::collections::BTreeSet;

use anyhow::Result;
use racewatch_daemon::fleet::wire::MAX_NOTES;
use racewatch_daemon::lock;

use crate::replica::Replica;
use crate::roster::REMEMBERED;
use crate::sql::sql;
use crate::view;

const DAY: u64 = 24 * 3600 * 1000;
const MAX_VARIANTS: u64 = 20_000;
const MAX_BUILDS_WITH_LESSONS: u64 = 2000;
/// No sum over all services can overflow.
const GREATEST_SAMPLE: u64 = 1 << 48;

impl Replica {
    pub fn sample(&self) -> Result<()> {
        let (fleet, time) = (lock(&self.roster).fleet(), self.now() / 60_000 * 60);
        let services = fleet.services();
        self.database.transaction(|connection| {
            for (name, _) in services.iter().filter(|(_, service)| !service.watched.is_empty()) {
                let it = view::coverage(&services, Some(name));
                let (cost, budget) = ((it.cost_percent * 1e4) as u64, (it.budget_percent * 1e4) as u64);
                let [cost, budget, candidates, tested] =
                    [cost, budget, it.candidates, it.candidates_tested].map(|number| number.min(GREATEST_SAMPLE));
                let statement = "INSERT INTO hive_history VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING";
                sql!(connection, statement, time, *name, cost, budget, candidates, tested)?;
            }
            Ok(())
        })
    }

    pub fn prune(&self) -> Result<()> {
        let (fleet, now) = (lock(&self.roster).fleet(), self.now());
        let services = fleet.services();
        let running: BTreeSet<_> = services.values().flat_map(|it| &it.builds).map(|build| &build.id).collect();
        self.database.transaction(|connection| {
            for row in sql!(connection, "SELECT DISTINCT build FROM hive_debug_files ORDER BY build")? {
                if let Some(build) = running.get(&row.text(0)?) {
                    sql!(connection, "UPDATE hive_debug_files SET used = $1 WHERE build = $2", now, *build)?;
                }
            }
            Ok(())
        })?;
        let ago = |time: u64| now.saturating_sub(time);
        let deletions = [
            ("DELETE FROM hive_hosts WHERE seen < $1", ago(REMEMBERED)),
            ("DELETE FROM hive_history WHERE time < $1", ago(DAY) / 1000),
            (
                "DELETE FROM hive_sightings WHERE last_seen < $1
                 AND NOT EXISTS (SELECT 1 FROM hive_hosts WHERE name = host)",
                ago(90 * DAY) / 1000,
            ),
            (
                "DELETE FROM hive_variants WHERE added < $1 AND NOT EXISTS (
                     SELECT 1 FROM hive_sightings AS it
                     WHERE it.id = hive_variants.id AND it.service = hive_variants.service
                 )",
                ago(DAY),
            ),
            // The least grave go first, and among those the oldest.
            (
                "DELETE FROM hive_variants WHERE (id, service, variant) IN (
                     SELECT id, service, variant FROM hive_variants
                     ORDER BY verdict = 'confirmed' DESC, verdict = 'suspected' DESC, added DESC LIMIT 1000000 OFFSET $1
                 )",
                MAX_VARIANTS,
            ),
            (
                "DELETE FROM hive_sightings WHERE last_seen < $1 AND NOT EXISTS (
                     SELECT 1 FROM hive_variants AS it
                     WHERE it.id = hive_sightings.id AND it.service = hive_sightings.service
                 )",
                now / 1000,
            ),
            (
                "DELETE FROM hive_lessons WHERE build IN (
                     SELECT build FROM hive_lessons GROUP BY build ORDER BY max(changed) DESC LIMIT 1000000 OFFSET $1
                 )",
                MAX_BUILDS_WITH_LESSONS,
            ),
            (
                "DELETE FROM hive_lessons WHERE (build, write_at, other_at) IN (
                     SELECT build, write_at, other_at FROM (
                         SELECT *, row_number() OVER (PARTITION BY build ORDER BY worth DESC) AS place FROM hive_lessons
                     ) AS ranked WHERE place > $1
                 )",
                MAX_NOTES as u64,
            ),
            ("DELETE FROM hive_debug_files WHERE used < $1", ago(90 * DAY)),
            (
                "DELETE FROM hive_debug_pieces WHERE added < $1
                 AND digest NOT IN (SELECT digest FROM hive_debug_files)",
                ago(DAY),
            ),
        ];
        deletions.into_iter().try_for_each(|(statement, bound)| {
            self.database.transaction(|connection| {
                connection.script(connection.dialect().exclude_replicas)?;
                sql!(connection, statement, bound).map(drop)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::schema;

    #[test]
    fn only_what_is_old_and_unused_goes_and_a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let replica = Replica::open(folder.path().join("hive.db").to_str().unwrap(), None).unwrap();
        let (now, run) = (replica.now(), |script: &str| replica.database.with(|it| it.script(script)).unwrap());
        run(&format!(
            "INSERT INTO hive_hosts VALUES ('here', 1, 0, {now}, 0, '[]'), ('gone', 1, 0, 0, 0, '[]');
             INSERT INTO hive_sightings VALUES ('s', 'kept', 'here', 0, 'v', 0, 1, 1),
                 ('s', 'old', 'gone', 0, 'v', 0, 1, 1);
             INSERT INTO hive_variants SELECT 's', id, 'v', id, '[]', '', '', 0, 0, 0, 0, '', '' FROM hive_sightings;
             INSERT INTO hive_debug_files VALUES ('aa', 1, 1, 'kept', 1, {now}), ('bb', 1, 1, 'old', 1, 0);
             INSERT INTO hive_debug_pieces VALUES ('kept', 0, 0, ''), ('old', 0, 0, ''), ('arriving', 0, {now}, '');
             WITH n (worth) AS (SELECT 1 UNION SELECT worth + 1 FROM n WHERE worth < {MAX_NOTES} + 5)
             INSERT INTO hive_lessons SELECT 'aa', worth, 0, 0, 0, worth, 0 FROM n"
        ));
        replica.prune().unwrap();
        let left = |query: &'static str| -> Vec<_> {
            replica.database.with(|it| sql!(it, query)).unwrap().iter().map(|row| row.text(0).unwrap()).collect()
        };
        assert_eq!(left("SELECT host FROM hive_sightings UNION SELECT name FROM hive_hosts"), ["here"]);
        assert_eq!(left("SELECT id FROM hive_variants"), ["kept"]);
        assert_eq!(left("SELECT digest FROM hive_debug_pieces ORDER BY digest"), ["arriving", "kept"]);
        assert_eq!(left("SELECT CAST(min(worth) AS TEXT) FROM hive_lessons"), ["6"]);

        run("INSERT INTO hive_steps VALUES (1000)");
        assert!(schema::migrate(&replica.database).unwrap_err().to_string().contains("upgrade racewatch"));
    }
}
