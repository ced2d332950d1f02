//! Gathers what was witnessed into one finding for each bug.

use std::cmp::Reverse;
use std::hash::Hasher;
use std::sync::Arc;

use petgraph::unionfind::UnionFind;
use racewatch_model::Link;
use racewatch_model::report::{Action, Event, Finding, Frame, Kind, Storage, Verdict, file_name};
use rustc_hash::FxHashMap;

use crate::Witnessed;
use crate::dossier::MAX_DOSSIERS;
use crate::triage::{Ruling, Story};

const MAX_RELATED: usize = 16;

/// A collision, its ruling, its count and its dossier.
pub(crate) type Ruled<'a> = (&'a Witnessed, Ruling, u64, Option<Arc<serde_json::Value>>);

/// Collisions on one variable, or at one place in the program, are one bug. The gravest stands for it, and among
/// those the one that explains the most.
pub(crate) fn gather<'a>(ruled: impl Iterator<Item = Ruled<'a>>) -> Vec<Finding> {
    let mut ruled: Vec<_> =
        ruled.map(|(it, ruling, count, dossier)| (it, ruling, (count, dossier), identity(it))).collect();
    let writes = |witnessed: &Witnessed| witnessed.events.iter().filter(|event| event.action == Action::Write).count();
    ruled.sort_by_cached_key(|(witnessed, ruling, _, identity)| {
        let rank = Reverse((ruling.verdict, insight(witnessed.story, ruling.kind)));
        (rank, witnessed.variable.is_none(), identity.clone(), Reverse(writes(witnessed)))
    });

    let mut groups = UnionFind::new(ruled.len());
    let mut first_with = FxHashMap::default();
    for (index, (witnessed, ruling, _, identity)) in ruled.iter().enumerate() {
        let places = witnessed.places.iter().map(|(frame, _)| place(frame));
        for key in places.chain([identity.clone()]) {
            groups.union(*first_with.entry((ruling.verdict == Verdict::Benign, key)).or_insert(index), index);
        }
    }
    let mut findings: Vec<(Finding, &str)> = Vec::new();
    let mut positions = FxHashMap::default();
    for (index, (witnessed, ruling, (count, dossier), identity)) in ruled.iter().enumerate() {
        let position = *positions.entry(groups.find(index)).or_insert(findings.len());
        let mut new = finding(witnessed, ruling, *count, identity);
        new.evidence.extend(dossier.clone().filter(|_| ruling.verdict != Verdict::Benign));
        match findings.get_mut(position) {
            Some((finding, variable)) => absorb(finding, new, variable == identity),
            None => findings.push((new, identity)),
        }
    }
    findings.into_iter().map(|(finding, _)| finding).collect()
}

fn insight(story: Story, kind: Kind) -> u8 {
    match story {
        _ if kind == Kind::DataRace => 0,
        Story::Region { shape, .. } if shape.link > Link::Reread => 3 + shape.link as u8,
        Story::Order(_) => 2,
        _ => 1,
    }
}

fn finding(witnessed: &Witnessed, ruling: &Ruling, count: u64, identity: &str) -> Finding {
    let mut events = witnessed.events.clone();
    // A straight update that is lost is an ordinary race of its store.
    if ruling.kind == Kind::DataRace && events.len() > 2 {
        events.swap_remove(0);
    }
    Finding {
        id: id(identity, ruling.verdict),
        kind: ruling.kind,
        verdict: ruling.verdict,
        reason: ruling.reason.to_owned(),
        count,
        first_seen_ms: witnessed.first_seen.as_millis() as u64,
        variable: witnessed.variable.clone(),
        storage: Some(witnessed.storage.clone()),
        events,
        related: Vec::new(),
        fix: (ruling.verdict != Verdict::Benign).then(|| advice(ruling.fix, witnessed)),
        stuck: Vec::new(),
        also_data_race: ruling.is_race && ruling.kind != Kind::DataRace,
        evidence: Vec::new(),
        tracking: Default::default(),
    }
}

fn absorb(finding: &mut Finding, other: Finding, is_same_variable: bool) {
    finding.count += other.count;
    // Ruling again on some of the collisions must not overturn another that had its debug information.
    if finding.evidence.is_empty() || other.evidence.is_empty() {
        finding.evidence.clear();
    } else if finding.evidence.len() < MAX_DOSSIERS {
        finding.evidence.extend_from_slice(&other.evidence);
    }
    finding.first_seen_ms = finding.first_seen_ms.min(other.first_seen_ms);
    let is_race = other.verdict == finding.verdict && other.is_a(Kind::DataRace);
    finding.also_data_race |= is_race && finding.kind != Kind::DataRace;
    let site = |event: &Event| event.stack.first().map(|frame| (frame.module.clone(), frame.address));
    for event in other.events.into_iter().filter(|_| is_same_variable) {
        let is_new = !finding.events.iter().chain(&finding.related).any(|known| site(known) == site(&event));
        if is_new && finding.related.len() < MAX_RELATED {
            finding.related.push(event);
        }
    }
}

fn advice(template: &str, witnessed: &Witnessed) -> String {
    let at = |n: usize| place(&witnessed.places[n].0);
    let writer = usize::from(witnessed.events[0].action != Action::Write);
    let accesses = if at(0) == at(1) { at(0) } else { format!("{} and {}", at(0), at(1)) };
    let places = [
        ("accesses", accesses),
        ("write", at(writer)),
        ("read", at(1 - writer)),
        ("remote", at(1)),
        ("region", witnessed.span.as_ref().map(span).unwrap_or_default()),
    ];
    // Names alternate with text, so no place is ever taken for a name.
    let pieces = template.split(['{', '}']).enumerate();
    pieces.map(|(n, piece)| places.iter().find(|it| n % 2 == 1 && it.0 == piece).map_or(piece, |it| &it.1)).collect()
}

fn span([first, last]: &[Frame; 2]) -> String {
    let lines = match (first.line, last.line) {
        _ if place(first) == place(last) => place(first),
        (Some(_), Some(line)) if first.file == last.file => format!("{} to line {line}", place(first)),
        _ => format!("{} to {}", place(first), place(last)),
    };
    first.function.as_ref().map_or(lines.clone(), |function| format!("{lines} (in {function})"))
}

fn place(frame: &Frame) -> String {
    match frame.file.as_ref().zip(frame.line) {
        Some((file, line)) => format!("{file}:{line}"),
        None => format!("{}+{}", frame.module, frame.address),
    }
}

/// Names the bug by what does not depend on which of its accesses happened to collide.
fn identity(witnessed: &Witnessed) -> String {
    let writers = witnessed.places.iter().zip(&witnessed.events).filter(|(_, event)| event.action == Action::Write);
    match (&witnessed.variable, &witnessed.storage) {
        (Some(name), Storage::Global { module, .. }) => format!("global {} {name}", file_name(module)),
        (Some(name), _) => format!("field {name}"),
        // Any element of an array could be the one that collided.
        (None, Storage::Global { module, address, .. })
            if witnessed.sides.iter().any(|side| side.access.operand.is_fixed()) =>
        {
            format!("global {} {address}", file_name(module))
        }
        (None, _) => {
            format!("written by {}", writers.map(|((_, function), _)| function.as_str()).min().unwrap_or_default())
        }
    }
}

/// FNV-1a, because the id must not change with the version of a hash table's function.
pub(crate) fn id(identity: &str, verdict: Verdict) -> String {
    let mut hasher = fnv::FnvHasher::default();
    hasher.write(identity.as_bytes());
    // One variable can have both a bug and a harmless race.
    hasher.write_u8((verdict == Verdict::Benign).into());
    format!("{:012x}", hasher.finish() >> 16)
}
