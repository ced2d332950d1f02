//! Adds, lists and lifts the guards of a live process.
//!
//! Every change plans all guards afresh from their findings, and puts them in place of the old ones in one stop.

mod block;
mod change;
mod commit;
mod contexts;
mod inject;
mod launch;
#[cfg(test)]
mod relocation;
mod seccomp;
mod target;
mod tracer;

use std::thread;
use std::time::{Duration, Instant};

use racewatch_model::Addr;
use racewatch_model::report::{Event, Finding, Kind};
use racewatch_probe::Process;
use serde::Serialize;

use self::change::{Change, Survey};
pub use self::launch::launch;
pub use self::tracer::uninterrupted;
use crate::plan::{self, Guard};
use crate::runtime::{self, Counters};
use crate::{Error, Refusal};

const ATTEMPTS: usize = 20;
/// How often lifting comes back for memory that a thread was still in, and after how long.
const SWEEPS: usize = 4;
const SWEEP_DELAY: Duration = Duration::from_millis(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// If one finding is refused, the process is left as it is.
    AllOrNothing,
    AsManyAsPossible,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// The guards that cover the findings that were asked for.
    pub guards: Vec<Guard>,
    /// By finding id.
    pub refused: Vec<(String, Refusal)>,
    /// From the first request to stop until the threads were released. `None` if there was nothing to change.
    pub pause: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Active,
    /// It kept timing out, and lets every thread pass.
    GaveUp,
    /// racewatch died while changing it. It lets every thread pass until it is added again, or lifted.
    Interrupted,
}

#[derive(Clone, Debug, Serialize)]
pub struct Status {
    pub state: State,
    #[serde(flatten)]
    pub counters: Counters,
    #[serde(flatten)]
    pub guard: Guard,
}

/// Guards `findings` beside those that are guarded already. One with a known id extends its guard.
pub fn add(process: &Process, findings: &[Finding], policy: Policy) -> Result<Outcome, Error> {
    persist(|| {
        let (outcome, change) = prepare_adding(process, findings, policy)?;
        let pause = change.map(|change| stop_and_commit(process, &change)).transpose()?.map(|(pause, _)| pause);
        Ok(Outcome { pause, ..outcome })
    })
}

/// What [`add`] would do. The process is only read, so a changed code or a seccomp filter does not show.
pub fn preview(process: &Process, findings: &[Finding]) -> Result<Outcome, Error> {
    Ok(prepare_adding(process, findings, Policy::AsManyAsPossible)?.0)
}

/// Reads the guards from the process, without stopping it.
pub fn list(process: &Process) -> Result<Vec<Status>, Error> {
    Ok(statuses(process, &Survey::take(process)?))
}

/// Lifts the guards of these findings, or all guards if none is named. Returns how they stood.
pub fn lift(process: &Process, ids: &[String]) -> Result<Vec<Status>, Error> {
    let is_named = |finding: &Finding| ids.is_empty() || ids.contains(&finding.id);
    let mut lifted = list(process)?;
    lifted.retain(|status| status.guard.findings.iter().any(is_named));
    let is_guarded = |id: &&String| lifted.iter().flat_map(|it| &it.guard.findings).any(|finding| finding.id == **id);
    if let Some(id) = ids.iter().find(|id| !is_guarded(id)) {
        return Err(Error::NotGuarded(id.clone()));
    }
    let attempt = || {
        let survey = Survey::take(process)?;
        if survey.blocks.is_empty() {
            return Ok(false);
        }
        let (mut program, slack) = survey.program(process);
        let staying: Vec<_> = survey.findings().into_iter().filter(|finding| !is_named(finding)).collect();
        let mut plan = plan::plan(&mut program, &staying);
        // A finding that was guarded only along with another goes with it.
        plan.refused.retain(|(_, refusal)| !matches!(refusal, Refusal::Incurable(_) | Refusal::NotLoaded(_)));
        if let Some((_, refusal)) = plan.refused.pop() {
            return Err(Error::Replanning(refusal));
        }
        let (_, is_occupied) = stop_and_commit(process, &Change::prepare(process, survey, slack, &plan)?)?;
        Ok(is_occupied && plan.guards.is_empty())
    };
    let mut is_occupied = persist(attempt)?;
    for _ in 0..SWEEPS {
        is_occupied = is_occupied && {
            thread::sleep(SWEEP_DELAY);
            attempt().unwrap_or(false)
        };
    }
    Ok(lifted)
}

fn persist<T>(attempt: impl Fn() -> Result<T, Error>) -> Result<T, Error> {
    (0..ATTEMPTS).map(|_| attempt()).find(|it| !matches!(it, Err(Error::Restless))).unwrap_or(Err(Error::Restless))
}

fn statuses(process: &Process, survey: &Survey) -> Vec<Status> {
    let status = |installed: &block::Installed| {
        let mut memory = [0; runtime::COUNTED_BYTES];
        process.read(Addr(installed.memory), &mut memory).then_some(())?;
        let state = match u64::from_le_bytes(memory.as_chunks().0[0]) {
            runtime::ON if survey.is_whole => State::Active,
            runtime::GAVE_UP => State::GaveUp,
            _ => State::Interrupted,
        };
        Some(Status { state, counters: Counters::read(&memory), guard: installed.guard.clone() })
    };
    survey.installed.iter().filter_map(status).collect()
}

/// What was guarded stays guarded: another occurrence of a known finding only adds to it.
fn merge(findings: &mut Vec<Finding>, new: &Finding) {
    let is_same = |one: &Event, other: &Event| {
        one.stack.iter().map(|frame| frame.address).eq(other.stack.iter().map(|frame| frame.address))
    };
    let adds_no_region = |known: &Finding| match (&new.events[..], &known.events[..]) {
        _ if new.kind == Kind::DataRace => true,
        ([first, _, last], [known_first, _, known_last]) if new.kind == Kind::AtomicityViolation => {
            is_same(first, known_first) && is_same(last, known_last)
        }
        (events, known) => events.iter().all(|event| known.iter().any(|it| is_same(it, event))),
    };
    let Some(known) = findings.iter_mut().find(|known| known.id == new.id && adds_no_region(known)) else {
        return findings.push(new.clone());
    };
    for event in new.events.iter().chain(&new.related) {
        if !known.events.iter().chain(&known.related).any(|it| is_same(it, event)) {
            known.related.push(event.clone());
        }
    }
}

fn prepare_adding(process: &Process, new: &[Finding], policy: Policy) -> Result<(Outcome, Option<Change>), Error> {
    let survey = Survey::take(process)?;
    let (mut program, slack) = survey.program(process);
    let mut findings = survey.findings();
    new.iter().for_each(|finding| merge(&mut findings, finding));
    let plan = plan::plan(&mut program, &findings);
    let is_new = |id: &String| new.iter().any(|finding| finding.id == *id);
    let guards = plan.guards.iter().filter(|guard| guard.findings.iter().any(|finding| is_new(&finding.id)));
    let outcome = Outcome { guards: guards.cloned().collect(), refused: plan.refused.clone(), pause: None };
    let current = statuses(process, &survey);
    let ids = |guard: &Guard| guard.findings.iter().map(|finding| finding.id.clone()).collect::<Vec<_>>();
    let stands = |guard: &Guard| {
        current.iter().any(|it| {
            it.state != State::Interrupted && it.guard.regions == guard.regions && ids(&it.guard) == ids(guard)
        })
    };
    // A refusal never takes away what is guarded already.
    let would_lose = |(id, refusal): &(String, Refusal)| {
        !matches!(refusal, Refusal::NotLoaded(_)) && current.iter().any(|it| ids(&it.guard).contains(id))
    };
    if plan.refused.iter().any(|refused| would_lose(refused) || policy == Policy::AllOrNothing && is_new(&refused.0)) {
        return Ok((Outcome { guards: Vec::new(), ..outcome }, None));
    }
    let is_needed = !outcome.guards.iter().all(stands);
    Ok((outcome, is_needed.then(|| Change::prepare(process, survey, slack, &plan)).transpose()?))
}

/// The pause, and whether a thread was still in an old block.
fn stop_and_commit(process: &Process, change: &Change) -> Result<(Duration, bool), Error> {
    tracer::trace(Some(process.pid), || {
        tracer::hurry();
        let began = Instant::now();
        let is_occupied = commit::commit(process, &mut tracer::stop_all(process.pid)?, change)?;
        Ok((began.elapsed(), is_occupied))
    })
}
