//! Findings. Forced races go through the monitor's own triage, so they get its verdicts and its ids. A failure that a
//! schedule brings back, and that stays away without one, is proof by itself.

use racewatch_engine::locks::{Cause, LockFindings};
use racewatch_engine::triage::{Code as Whose, Declared, Side, Story, Validation, Written};
use racewatch_engine::{Ledger, Witnessed};
use racewatch_lookahead::access;
use racewatch_model::report::{Event, Finding, Kind, Verdict};
use racewatch_model::{Form, Site};
use racewatch_symbols::Variable;

use crate::Failure;
use crate::campaign::{Campaign, Failed};
use crate::code::{Code, Op, PointId};
use crate::learn::{GoalId, Pair, Pattern};
use crate::run::Outcome;

const MAX_RACES: usize = 200;

pub(crate) fn hang(code: &Code, outcome: &Outcome) -> Option<Finding> {
    let (hang, is_deadlock) = (outcome.scene.hang.as_ref()?, outcome.failure == Some(Failure::Deadlock));
    let mut findings = LockFindings::default();
    let is_relock = hang.sleepers.iter().any(|sleeper| sleeper.blocker == Some(sleeper.thread.tid));
    let cause = match (is_deadlock, is_relock) {
        (true, true) => Cause::Relock { is_sure: true },
        (true, false) => Cause::Cycle { is_sure: true },
        (false, _) => Cause::PredicateMet,
    };
    findings.add(code.catalogue.tell(cause, outcome.duration, hang));
    let mut finding = findings.all().first()?.clone();
    if !is_deadlock {
        finding.verdict = Verdict::Confirmed;
        finding.reason = "Every thread sleeps with no timeout, and nothing outside the process can wake one.".into();
    }
    Some(finding)
}

impl Campaign {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let knowledge = &self.stage.knowledge;
        let mut findings = Vec::new();
        if let Some(failed) = &self.failed {
            findings.extend(hang(&self.stage.code, &failed.outcome));
            // Until a schedule has been shrunk, it has every delay of the run. A hang is its own explanation.
            if failed.shrunk.tries > 0 || findings.is_empty() {
                findings.extend(failed.shrunk.goals.iter().filter_map(|&id| self.cause(id, failed)));
            }
        }
        findings.extend(self.triage(knowledge.ids().filter(|&id| knowledge[id].is_race()).take(MAX_RACES), false));
        let mut ids = rustc_hash::FxHashSet::default();
        findings.retain(|finding| ids.insert(finding.id.clone()));
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
        findings
    }

    /// The finding for an order of the failure's schedule.
    fn cause(&self, id: GoalId, Failed { shrunk, .. }: &Failed) -> Option<Finding> {
        let pair = self.stage.knowledge[id].pair.as_ref().filter(|_| shrunk.failures > 0 || shrunk.tries == 0)?;
        let mut finding = self.triage([id].into_iter(), true).pop()?;
        let code = &self.stage.code;
        let at = |point| code.own_frame(&code.stack_of(point)).short_place();
        let [first, then] = pair.points.map(at);
        let is_race = !pair.is_locked && pair.accesses.iter().all(|access| access.form != Form::Atomic);
        let (kind, what, fix) = match (pair.pattern, pair.opener) {
            (Pattern::Plain | Pattern::SplitSections | Pattern::BrokenRegion | Pattern::LostUpdate, Some(opener)) => {
                finding.events.insert(0, self.event(pair, opener, 1));
                let fix = format!("Hold one lock from {} to {then}, and at {first}.", at(opener));
                (
                    Kind::AtomicityViolation,
                    format!("{first} comes between another thread's {} and {then}", at(opener)),
                    fix,
                )
            }
            (Pattern::LostUpdate, _) => {
                let places = if first == then { then.clone() } else { format!("{first} and {then}") };
                let fix = format!("Hold one lock at {places}, or make the update atomic.");
                (
                    Kind::DataRace,
                    format!("{first} comes between the load and the store of another thread's {then}"),
                    fix,
                )
            }
            _ => {
                let fix = format!("Make the thread at {first} wait until {then} is done, or make both orders right.");
                (Kind::OrderViolation, format!("{first} comes before another thread's {then}"), fix)
            }
        };
        let is_proved = shrunk.failures > 0 && shrunk.passes_undelayed != Some(false);
        finding.verdict = if is_proved { Verdict::Confirmed } else { Verdict::Suspected };
        finding.reason = format!(
            "When {what}, the command {}; it failed in {} of {} replays.",
            shrunk.schedule.failure, shrunk.failures, shrunk.tries
        );
        (finding.kind, finding.fix) = (kind, Some(fix));
        finding.also_data_race =
            is_race && kind != Kind::DataRace && !pair.accesses.iter().any(|it| code.catalogue.is_atomic(it.site));
        Some(finding)
    }

    /// With `is_guilty`, nothing is explained away as synchronisation.
    fn triage(&self, goals: impl Iterator<Item = GoalId>, is_guilty: bool) -> Vec<Finding> {
        let (mut ledger, code) = (Ledger::default(), &self.stage.code);
        let mut forced = Vec::new();
        for id in goals {
            let Some(pair) = &self.stage.knowledge[id].pair else { continue };
            if !is_guilty && pair.points.iter().all(|&point| code.is_plumbing(point)) {
                continue;
            }
            let tally = self.tallies.get(&id).copied().unwrap_or_default();
            (0..tally.forced.max(1)).for_each(|_| _ = ledger.count(id, pair.location, true));
            let store = pair.accesses[1];
            let is_update = store.form == Form::Update
                || access::sighting(code.catalogue.module(store.site.module), store).source.is_some()
                    && pair.pattern == Pattern::LostUpdate;
            let loses = is_update && tally.changed > 0 && code.points[pair.points[0]].decoded.op == Op::Access;
            ledger.note(store.id(), |conduct| conduct.loses_updates |= loses || is_guilty);
            forced.push((id, self.witnessed(pair, tally.first_forced, is_guilty)));
        }
        forced.into_iter().for_each(|(id, witnessed)| ledger.explained(id, witnessed));
        ledger.judge();
        ledger.findings()
    }

    fn witnessed(&self, pair: &Pair, first_seen: std::time::Duration, is_guilty: bool) -> Witnessed {
        let (code, variables) = (&self.stage.code, self.variables(pair));
        let side = |mut access: racewatch_model::Access| {
            let is_atomic = !is_guilty && code.catalogue.is_atomic(access.site);
            access.form = if is_guilty { Form::Plain } else { access.form };
            let written = if is_atomic { Written::AsAtomic } else { Written::Unknown };
            // What a reader does next is not looked into, so it gets the benefit of the doubt.
            Side { access, size: pair.size, code: Whose::Program, written, validation: Validation::Possible }
        };
        let events = [0, 1].map(|side| self.event(pair, pair.points[side], side));
        let named = |event: &Event| {
            let frame = code.own_frame(&event.stack);
            let function = frame.function.clone().unwrap_or_else(|| frame.short_place());
            (frame, function)
        };
        Witnessed {
            pid: pair.threads[0].pid,
            first_seen,
            aims: pair.accesses.map(|access| access.id()),
            story: Story::Race,
            sides: pair.accesses.map(side),
            span: None,
            places: events.iter().map(named).collect(),
            events: events.into(),
            declared: if is_guilty { Declared::Unknown } else { code.catalogue.declared(&variables) },
            variable: variables.into_iter().next().map(|variable| variable.name),
            storage: pair.storage.clone(),
            clues: None,
        }
    }

    fn event(&self, pair: &Pair, point: PointId, side: usize) -> Event {
        let code = &self.stage.code;
        let accesses = &code.points[point].decoded.accesses;
        let access = accesses.iter().find(|it| **it == pair.accesses[side]).or(accesses.first());
        let Site { module, address } = code.points[point].stack[0];
        Event {
            thread: pair.threads[side].tid,
            thread_name: None,
            process: Some(pair.threads[side].pid),
            action: access.unwrap_or(&pair.accesses[side]).action,
            size: Some(pair.size),
            via: access::callee_at(code.catalogue.module(module), address).map(racewatch_symbols::demangle),
            object: None,
            holding: Vec::new(),
            blocked_by: Vec::new(),
            stack: code.stack_of(point),
        }
    }

    /// What the bytes are called: as a global, and by the type that each access goes through.
    pub(super) fn variables(&self, pair: &Pair) -> Vec<Variable> {
        let catalogue = &self.stage.code.catalogue;
        let global = pair.global.and_then(|site| catalogue.symbols(site.module).global(site.address, pair.size));
        let accessed = pair.accesses.iter().zip(pair.points).filter_map(|(access, point)| {
            let is_call = self.stage.code.points[point].decoded.is_branch();
            let pointer = access.operand.base.filter(|_| is_call || access.form == Form::Bulk);
            catalogue.symbols(access.site.module).accessed(access.site.address, pointer, pair.size)
        });
        global.into_iter().chain(accessed).collect()
    }
}
