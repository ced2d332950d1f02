//! Adds and lifts the guards of a service's processes, and reads their counters.

use racewatch_daemon::protocol::{GuardJob, GuardOutcome, GuardTask, Passes};
use racewatch_guard::{self as guard, Policy, State, Status};
use racewatch_model::report::Finding;
use racewatch_probe::Process;

use super::open;

/// A process that has exited has no outcome.
pub fn reconcile(job: &GuardJob) -> Vec<GuardOutcome> {
    let outcome = |task: &GuardTask| {
        let (before, after, guarded, active, idle, is_read, problems) = Default::default();
        let mut outcome =
            GuardOutcome { process: task.process, before, after, guarded, active, idle, is_read, problems };
        let done = open(task.process).transpose()?.map_err(Into::into);
        if let Err(error) = done.and_then(|process| change(&process, task, &job.findings, &mut outcome)) {
            outcome.problems.push(format!("{error:#}"));
        }
        task.process.is_running().then_some(outcome)
    };
    job.tasks.iter().filter_map(outcome).collect()
}

fn change(process: &Process, task: &GuardTask, findings: &[Finding], outcome: &mut GuardOutcome) -> anyhow::Result<()> {
    note(&guard::list(process)?, outcome);
    outcome.before = outcome.after;
    let unwanted: Vec<_> = outcome.guarded.iter().filter(|id| task.lift.covers(id)).cloned().collect();
    if !unwanted.is_empty() {
        guard::lift(process, &unwanted)?;
        note(&guard::list(process)?, outcome);
    }
    if task.adds {
        let refused = guard::add(process, findings, Policy::AsManyAsPossible)?.refused;
        outcome.problems.extend(refused.iter().map(|(id, refusal)| format!("{id}: {refusal}")));
        note(&guard::list(process)?, outcome);
    }
    Ok(())
}

fn note(guards: &[Status], outcome: &mut GuardOutcome) {
    let sum = |field: fn(&Status) -> u64| guards.iter().map(field).fold(0, u64::wrapping_add);
    outcome.after = Passes {
        all: sum(|it| it.counters.passes),
        delayed: sum(|it| it.counters.delayed),
        timed_out: sum(|it| it.counters.timeouts),
    };
    outcome.active = sum(|it| (it.state == State::Active).into());
    let ids = |wanted: fn(&&Status) -> bool| {
        guards.iter().filter(wanted).flat_map(|it| &it.guard.findings).map(|finding| finding.id.clone()).collect()
    };
    (outcome.guarded, outcome.idle, outcome.is_read) = (ids(|_| true), ids(|it| it.state != State::Active), true);
}
