//! What becomes of findings and lessons over restarts and builds.

use racewatch_model::Sample;
use racewatch_model::report::Verdict::{Benign, Confirmed, Suspected};
use racewatch_model::{BuildId, FileAddr, Lesson, Standing};
use racewatch_store::{FILE_NAME, Running, Supersession};

use super::*;

#[test]
fn a_new_finding_is_stored_at_once_and_a_count_within_a_minute() {
    let folder = tempfile::tempdir().unwrap();
    let mut archive = open(folder.path());
    let mut count_after = |time, is_news| {
        assert_eq!(archive.record("shop", sighting("a", Confirmed, "v1", time)), Some(is_news));
        archive.tend(time);
        stored(folder.path(), false)[0].count
    };
    assert_eq!(
        [count_after(5, true), count_after(6, false), count_after(7, false), count_after(65, false)],
        [1, 1, 1, 4]
    );
    let tracking = &stored(folder.path(), false)[0].tracking;
    assert_eq!(
        (tracking.service.as_deref(), tracking.first_seen, tracking.last_seen),
        (Some("shop"), Some(5), Some(65))
    );
}

#[test]
fn proof_holds_for_its_build_alone() {
    let folder = tempfile::tempdir().unwrap();
    let mut archive = open(folder.path());
    let mut after = |sighting: Sighting| {
        archive.record("shop", sighting);
        archive.save(0);
        stored(folder.path(), false).first().map(|finding| (finding.verdict, finding.reason.clone()))
    };
    let withdrawal = |verdict| Sighting { is_withdrawal: true, ..sighting("a", verdict, "v1", 9) };
    let proof = Some((Confirmed, "Seen at 1.".into()));
    assert_eq!(after(sighting("a", Confirmed, "v1", 1)), proof);
    assert_eq!(after(sighting("a", Suspected, "v1", 2)), proof);
    assert_eq!(after(withdrawal(Suspected)), proof);
    assert_eq!(after(withdrawal(Confirmed)), None);
    assert_eq!(after(sighting("a", Confirmed, "v1", 1)), proof);
    assert_eq!(after(sighting("a", Suspected, "v2", 3)), Some((Suspected, "Seen at 3.".into())));
}

#[test]
fn a_new_build_retires_a_finding_and_a_rollback_brings_it_back() {
    let folder = tempfile::tempdir().unwrap();
    let mut archive = open(folder.path());
    archive.record("shop", sighting("a", Confirmed, "v1", 1));
    let mut current_with = |loaded: BTreeSet<Build>| {
        let supersession = archive.observe_builds("shop", &loaded, 2);
        archive.tend(2);
        (supersession, stored(folder.path(), false).len())
    };
    assert_eq!(current_with(&builds("v1") | &builds("v2")), (Supersession::None, 1));
    assert_eq!(current_with(builds("v2")), (Supersession::Some, 0));
    assert_eq!(stored(folder.path(), true)[0].reason, "Not seen in the build that runs now. Seen at 1.");
    assert_eq!(current_with(builds("v1")), (Supersession::Some, 1));
}

#[test]
fn a_library_keeps_its_name_across_versions_and_is_forgotten_a_day_after_it_was_last_loaded() {
    let library = |path, id: &str| BTreeSet::from([Build::new(path, id.into())]);
    let (old, new) = (library("/lib/libpay.so.1.2", "old"), library("/usr/lib/libpay.so.2 (deleted)", "new"));
    let mut running = Running::default();
    running.observe(&old, 0);
    assert_eq!(running.observe(&new, 0), Supersession::Some);
    running.observe(&builds("v1"), 86_400);
    assert_eq!((running.includes(&old), running.includes(&new)), (false, true));
    running.observe(&builds("v1"), 86_401);
    assert!(!running.includes(&new));
}

#[test]
fn a_mute_from_another_process_reaches_the_daemon() {
    let folder = tempfile::tempdir().unwrap();
    let mut archive = open(folder.path());
    archive.record("shop", sighting("a'; DROP TABLE mutes; --", Confirmed, "v1", 1));
    for is_muted in [true, false] {
        Database::open(folder.path()).unwrap().set_muted(&["a'; DROP TABLE mutes; --".into()], is_muted).unwrap();
        archive.tend(1);
        assert_eq!(archive.index().entries(Some("shop")).map(|entry| entry.is_muted).collect::<Vec<_>>(), [is_muted]);
    }
}

#[test]
fn the_next_worker_gets_the_lessons_that_say_most_about_the_build_that_runs() {
    let folder = tempfile::tempdir().unwrap();
    let lesson = |build: &str, n: u64| Lesson {
        build_id: BuildId(build.into()),
        write: FileAddr(n),
        other: FileAddr(n),
        standing: if n == 4999 { Standing::NearMiss } else { Standing::Open },
        tries: 1,
    };
    let mut archive = open(folder.path());
    archive.observe_builds("shop", &builds("v2"), 1);
    archive.learn("shop", (0..5000).map(|n| lesson("v2", n)).chain([lesson("v1", 4999)]).collect());
    archive.save(1);
    let lessons = open(folder.path()).lessons("shop");
    assert_eq!((lessons.len(), &lessons[0]), (4096, &lesson("v2", 4999)));
    assert_eq!(open(folder.path()).lessons("other"), []);
}

#[test]
fn history_covers_a_day_and_joins_services() {
    let folder = tempfile::tempdir().unwrap();
    let mut archive = open(folder.path());
    let sample = |time, cost_percent, candidates| Sample {
        time,
        cost_percent,
        budget_percent: 1.0,
        candidates,
        candidates_tested: 0,
    };
    for time in [60, 120, 86_520] {
        archive.sample("a", sample(time, 0.25, 10));
        archive.sample("b", sample(time, 0.75, 20));
        archive.save(time);
    }
    assert_eq!(archive.history(None), [sample(120, 0.5, 30), sample(86_520, 0.5, 30)]);
    assert_eq!(archive.history(Some("b"))[0], sample(120, 0.75, 20));
}

#[test]
fn the_size_is_bounded_and_the_gravest_findings_stay() {
    let folder = tempfile::tempdir().unwrap();
    let mut archive = Archive::open(folder.path().into(), 256 << 10, 0);
    archive.record("shop", sighting("oldest", Confirmed, "v1", 0));
    archive.record("bank", sighting("bystander", Benign, "v1", 0));
    for time in 1..=600 {
        let mut sighting = sighting(&time.to_string(), Benign, "v1", time);
        sighting.finding.reason = "x".repeat(3000);
        archive.record("shop", sighting);
        if time % 30 == 0 {
            archive.save(time);
        }
    }
    let findings = stored(folder.path(), true);
    assert_eq!(ids(&findings[..3]), ["oldest", "600", "599"]);
    assert!(ids(&findings).contains(&"bystander"), "one service has pushed out another's finding");
    assert_eq!(archive.index().summaries.len(), findings.len());
    assert!(folder.path().join(FILE_NAME).metadata().unwrap().len() < 400 << 10);
}

#[test]
fn what_is_in_memory_is_what_is_stored_whenever_it_is_saved() {
    for seed in 0..8 {
        let (mut rng, folder) = (fastrand::Rng::with_seed(seed), tempfile::tempdir().unwrap());
        let (mut archive, mut occurrences) = (open(folder.path()), 0);
        for time in 0..200 {
            let (id, build) = (rng.choice(["a", "b"]).unwrap(), rng.choice(["v1", "v1", "v1", "v2"]).unwrap());
            let mut sighting = sighting(id, rng.choice([Suspected, Confirmed]).unwrap(), build, time);
            sighting.is_withdrawal = time > 20 && rng.u8(..8) == 0;
            occurrences += u64::from(!sighting.is_withdrawal);
            archive.record("shop", sighting);
            if rng.u8(..40) == 0 {
                archive.save(time);
            }
        }
        let (index, report) =
            (archive.index().clone(), archive.report(Query { includes_past: true, ..Query::default() }));
        archive.save(200);
        assert_eq!(&index, open(folder.path()).index(), "seed {seed}");
        assert_eq!(report.findings, stored(folder.path(), true), "seed {seed}");
        assert_eq!(report.findings.iter().map(|finding| finding.count).sum::<u64>(), occurrences, "seed {seed}");
    }
}
