//! Starts from the findings of a report: as delays for the first run, and as a preference among the goals after it.

use racewatch_model::report::{Action, Event, Finding, Frame, Kind as Bug, file_name};

use super::Settings;
use crate::code::Code;
use crate::delay::{Delay, Kind, Spot};
use crate::learn::{GoalId, Knowledge};
use crate::replay::{Does, Place};

fn place(code: &Code, event: &Event) -> Option<Place> {
    let does = match event.action {
        Action::Read => Does::Read,
        Action::Write => Does::Write,
        Action::Acquire | Action::Wait => Does::Lock,
    };
    let mut stack: Vec<_> = event.stack.split_inclusive(|frame| !frame.inlined).map(|it| code.own_frame(it)).collect();
    // The test may come to the bug by another way than the service did.
    stack.truncate(stack.iter().position(|frame| code.catalogue.is_own(frame))? + 1);
    Some(Place { does, stack })
}

fn kind(code: &Code, finding: &Finding) -> Option<Kind<Place>> {
    let order = |first, then| {
        Some(Kind::Order { first: place(code, first)?, then: place(code, then)?, visit: 1, skips: false })
    };
    match (finding.kind, &finding.events[..]) {
        (kind, events) if kind.is_cycle() => {
            let threads = events.chunk_by(|a, b| a.thread == b.thread).filter_map(|own| own.last_chunk::<2>());
            let nestings = threads.map(|[outer, inner]| Some([place(code, outer)?, place(code, inner)?]));
            Some(Kind::Cycle { nestings: nestings.collect::<Option<Vec<_>>>().filter(|it| it.len() > 1)? })
        }
        (Bug::AtomicityViolation, [_, remote, last]) => order(remote, last),
        (_, [a, b]) => {
            let (write, other) = if a.action == Action::Read { (b, a) } else { (a, b) };
            // A stored finding's reason may begin with a sentence on how it stands.
            let says = |start| finding.reason.split(". ").any(|sentence| sentence.starts_with(start));
            match finding.kind {
                // This is how `expose` words a finding whose events are in the order that fails.
                _ if says("When ") => order(a, b),
                Bug::OrderViolation if !says("Use after") => order(other, write),
                _ => order(write, other),
            }
        }
        _ => None,
    }
}

pub(super) fn delays(code: &Code, settings: &Settings) -> Vec<Delay<Place>> {
    let kinds = settings.wanted.iter().filter_map(|finding| kind(code, finding));
    kinds.map(|kind| Delay::new(kind, settings.max_delay / 2)).collect()
}

/// Marks the goals whose accesses all lie where one finding has its events.
pub(super) fn mark(knowledge: &mut Knowledge, code: &Code, wanted: &[Finding]) {
    let is_same = |a: &Frame, b: &Frame| match a.line.zip(b.line) {
        Some((ours, theirs)) => ours == theirs && a.file.as_deref().map(file_name) == b.file.as_deref().map(file_name),
        None => (&a.build_id, a.address) == (&b.build_id, b.address),
    };
    for finding in wanted {
        let frames: Vec<_> =
            finding.events.iter().chain(&finding.related).map(|it| code.own_frame(&it.stack)).collect();
        let mut is_named = rustc_hash::FxHashMap::default();
        for goal in &mut knowledge.goals {
            goal.is_wanted |= goal.subject().into_iter().all(|point| {
                let test = || frames.iter().any(|frame| is_same(frame, &code.own_frame(&code.stack_of(point))));
                *is_named.entry(point).or_insert_with(test)
            });
        }
    }
}

/// The goal that a delay from a report has turned out to be.
pub(super) fn goal_of(knowledge: &Knowledge, code: &Code, delay: &Delay<Spot>) -> Option<GoalId> {
    let spots = delay.places();
    knowledge.ids().find(|&id| {
        let points = knowledge[id].points();
        points.len() == spots.len()
            && spots.iter().zip(points).all(|(spot, point)| spot.matches(&code.points[point].stack))
    })
}
