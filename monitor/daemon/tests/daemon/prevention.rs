use std::collections::BTreeSet;
use std::time::Duration;

use racewatch_daemon::prevention::{Prevention, Wish};
use racewatch_daemon::protocol::{GuardOutcome, Passes};
use racewatch_daemon::select::ProcessId;
use racewatch_model::Pid;

/// One process, and a worker that does as it is told there.
#[derive(Default)]
struct Bench {
    prevention: Prevention,
    ours: BTreeSet<String>,
    guarded: BTreeSet<String>,
    passes: u64,
    refuses: bool,
    has_given_up: bool,
    is_unreadable: bool,
    attempts: u32,
    now: Duration,
}

impl Bench {
    /// Returns the guards afterwards, or None if there was no job.
    fn wish(&mut self, seconds_later: u64, findings: &[&str], lifts_all: bool) -> Option<Vec<&str>> {
        self.now += Duration::from_secs(seconds_later);
        let process = ProcessId { pid: Pid(7), started: 1 };
        let wish =
            Wish { processes: [process].into(), findings: findings.iter().map(|&id| id.into()).collect(), lifts_all };
        let evidence = |id: &String| {
            let fields = serde_json::json!({
                "id": id, "kind": "data-race", "verdict": "confirmed", "reason": "", "count": 1, "first_seen_ms": 0,
                "events": [],
            });
            serde_json::from_value(fields).ok()
        };
        let job = self.prevention.job(wish, &self.ours, self.now, evidence)?;
        let ids = job.findings.iter().map(|finding| finding.id.clone());
        self.ours.extend(ids.clone());
        self.guarded.retain(|id| !job.tasks[0].lift.covers(id));
        self.attempts += u32::from(job.tasks[0].adds);
        self.guarded.extend(ids.filter(|_| job.tasks[0].adds && !self.refuses));
        let read = (Passes { all: self.passes, ..Passes::default() }, self.guarded.clone());
        let (passes, guarded) = if self.is_unreadable { Default::default() } else { read };
        let outcome = GuardOutcome {
            process,
            before: passes,
            after: passes,
            active: guarded.len() as u64,
            idle: guarded.iter().filter(|_| self.has_given_up).cloned().collect(),
            is_read: !self.is_unreadable,
            guarded,
            problems: vec![],
        };
        self.prevention.settle(vec![outcome], &mut self.ours);
        Some(self.guarded.iter().map(String::as_str).collect())
    }
}

#[test]
fn an_operators_own_guard_goes_with_the_kill_switch_alone() {
    let mut bench = Bench { guarded: ["own".into()].into(), ..Bench::default() };
    assert_eq!(bench.wish(0, &[], false), None);
    assert_eq!(bench.wish(1, &["a"], false), Some(vec!["a", "own"]));
    assert_eq!(bench.wish(1, &[], false), Some(vec!["own"]));
    assert_eq!(bench.ours, [].into());
    assert_eq!(bench.wish(1, &[], true), Some(vec![]));
    assert_eq!(bench.wish(60, &[], true), None);
    assert_eq!(bench.wish(1, &["a"], false), Some(vec!["a"]));
}

#[test]
fn a_restarted_daemon_lifts_what_is_no_longer_configured() {
    let mut bench = Bench { guarded: ["a".into()].into(), ours: ["a".into()].into(), ..Bench::default() };
    assert_eq!(bench.wish(0, &[], false), Some(vec![]));
}

#[test]
fn a_guard_is_added_once_and_its_counters_are_polled() {
    let mut bench = Bench { passes: 100, ..Bench::default() };
    bench.wish(0, &["a"], false);
    bench.passes = 130;
    assert_eq!(bench.wish(14, &["a"], false), None);
    assert_eq!(bench.wish(1, &["a"], false), Some(vec!["a"]));
    assert_eq!((bench.attempts, bench.prevention.passes.all, bench.prevention.active_guards()), (1, 30, 1));
}

#[test]
fn a_process_that_refuses_is_left_alone_after_three_attempts() {
    let mut bench = Bench { refuses: true, ..Bench::default() };
    (0..10).for_each(|_| _ = bench.wish(15, &["a"], false));
    assert_eq!((bench.attempts, bench.prevention.missing_guards()), (3, 1));
}

#[test]
fn a_guard_that_has_given_up_is_missing_and_is_not_added_again() {
    let mut bench = Bench::default();
    bench.wish(0, &["a"], false);
    bench.has_given_up = true;
    (0..3).for_each(|_| _ = bench.wish(15, &["a"], false));
    assert_eq!((bench.attempts, bench.prevention.missing_guards()), (1, 1));
}

#[test]
fn a_poll_that_fails_forgets_no_guard_and_counts_nothing_twice() {
    let mut bench = Bench { passes: 100, ..Bench::default() };
    for is_unreadable in [false, true, false] {
        bench.is_unreadable = is_unreadable;
        bench.wish(15, &["a"], false);
        assert_eq!((bench.prevention.passes.all, bench.prevention.missing_guards()), (0, 0));
    }
}
