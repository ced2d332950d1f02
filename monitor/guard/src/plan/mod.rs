//! From findings to guards: which code excludes which, and where the hooks go.
//!
//! Findings on one variable, or whose regions a thread can be in at once, share a guard. So a thread holds one guard at
//! a time as far as the stacks show, and guards form no cycle among themselves.

mod access;
mod finding;
mod hooks;
mod span;
mod stack;

use std::rc::Rc;

use racewatch_model::report::{Finding, Frame, Kind, Storage};
use serde::{Deserialize, Serialize};

use self::finding::Spans;
use self::span::Span;
pub use self::stack::{Program, own_frame};
use crate::Refusal;
use crate::code::Function;
use crate::patch::{Hooks, Key, Patched};

/// Long enough for a holder that has lost its CPU to a crowd of threads, or to its cgroup's quota.
const TIMEOUT_MS: u32 = 250;
/// A nesting waits for locks, and going on without the guard may hang for good.
const NESTING_TIMEOUT_MS: u32 = 1000;

const MAX_BRIDGED: usize = 16;

/// One lock, and what it keeps apart.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Guard {
    pub findings: Vec<Finding>,
    pub regions: Vec<Region>,
    /// Accesses that could not be patched, and go on unguarded.
    pub uncovered: Vec<Frame>,
    /// Each object has a lock of its own, so unrelated objects do not wait for each other.
    pub per_object: bool,
    pub timeout_ms: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub first: Frame,
    pub last: Frame,
    pub instructions: usize,
    /// It only reads, so it may overlap others that do.
    pub shared: bool,
    /// The guard is taken before a lock of the program that is held at `first`.
    pub outside_lock: bool,
}

#[derive(Default)]
pub struct Plan {
    pub guards: Vec<Guard>,
    pub functions: Vec<Patched>,
    /// By finding id.
    pub refused: Vec<(String, Refusal)>,
}

/// Whether two findings are known to be about the same bytes.
pub fn concerns_same_variable(one: &Finding, other: &Finding) -> bool {
    let sites = |finding: &Finding| -> Vec<_> {
        let frames = finding.events.iter().chain(&finding.related).filter_map(own_frame);
        frames.map(|frame| (frame.build_id.clone(), frame.address)).collect()
    };
    let others = sites(other);
    one.kind.is_cycle() == other.kind.is_cycle()
        && (one.variable.is_some() && one.variable == other.variable
            || matches!(one.storage, Some(Storage::Global { .. })) && one.storage == other.storage
            || sites(one).iter().any(|site| others.contains(site)))
}

type Member<'a> = (&'a Finding, Spans);

fn belong_together((one, ones): &Member, (other, others): &Member) -> bool {
    concerns_same_variable(one, other) || ones.needed.iter().any(|span| others.needed.iter().any(|it| span.meets(it)))
}

/// Earlier findings win where not all can be guarded.
pub fn plan(program: &mut Program, findings: &[Finding]) -> Plan {
    let mut refused = Vec::new();
    let mut groups: Vec<Vec<Member>> = Vec::new();
    for finding in findings {
        let member = match finding::spans(program, finding) {
            Ok(spans) => (finding, spans),
            Err(refusal) => {
                refused.push((finding.id.clone(), refusal));
                continue;
            }
        };
        let is_kin = |group: &Vec<Member>| group.iter().any(|other| belong_together(&member, other));
        let place = groups.iter().position(is_kin).unwrap_or(groups.len());
        let mut group: Vec<_> = groups.extract_if(.., |group| is_kin(group)).flatten().collect();
        group.push(member);
        groups.insert(place, group);
    }
    let (mut drafts, mut functions) = (Vec::new(), Vec::new());
    for mut group in groups {
        while let Err(refusal) = admit(&group, &mut drafts).map(|patched| functions = patched) {
            refused.extend(group.pop().map(|(finding, _)| (finding.id.clone(), refusal)));
            if group.is_empty() {
                break;
            }
        }
    }
    Plan { guards: drafts.iter().map(Draft::describe).collect(), functions, refused }
}

/// A guard whose hooks have not been placed yet.
struct Draft {
    findings: Vec<Finding>,
    spans: Vec<Span>,
    uncovered: Vec<Frame>,
}

/// Adds a guard for `group` if it can be patched in beside the others, and returns the patches of all.
fn admit(group: &[Member], drafts: &mut Vec<Draft>) -> Result<Vec<Patched>, Refusal> {
    let needed = || group.iter().flat_map(|(_, spans)| &spans.needed);
    let related = || group.iter().flat_map(|(_, spans)| &spans.further);
    // Bare loads and stores can hurt only together, so then a function's accesses to the variable make a region.
    let mut bare: Vec<&Span> = needed().chain(related()).take(MAX_BRIDGED).collect();
    if group.iter().any(|(finding, _)| finding.kind != Kind::DataRace) || bare.iter().any(|span| span.is_operation()) {
        bare.clear();
    }
    let bridges: Vec<Span> = bare.iter().flat_map(|from| bare.iter().filter_map(|to| from.bridge_to(to))).collect();
    let further = || bridges.iter().chain(related());
    if needed().chain(further()).all(Span::is_indivisible) {
        return Err(Refusal::Incurable("a race between single loads and stores, which are atomic already"));
    }
    let takes_locks = needed().chain(further()).any(Span::takes_locks);
    let placed = |span: &Span| if takes_locks { span.clone().outside_locks() } else { vec![span.clone()] };
    let findings = group.iter().map(|&(finding, _)| finding.clone()).collect();
    let own = drafts.len();
    drafts.push(Draft { findings, spans: Vec::new(), uncovered: Vec::new() });
    needed().flat_map(placed).for_each(|span| drafts[own].add(span));
    let mut patched = patch(drafts).inspect_err(|_| drafts.truncate(own))?;
    for span in further() {
        let before = drafts[own].spans.clone();
        placed(span).into_iter().for_each(|span| drafts[own].add(span));
        match patch(drafts) {
            Ok(wider) => patched = wider,
            Err(_) => {
                drafts[own].spans = before;
                drafts[own].uncovered.push(span.last.clone());
            }
        }
    }
    Ok(patched)
}

fn patch(drafts: &[Draft]) -> Result<Vec<Patched>, Refusal> {
    let mut functions: Vec<(Rc<Function>, Hooks)> = Vec::new();
    for span in drafts.iter().flat_map(|draft| &draft.spans) {
        if !functions.iter().any(|(known, _)| Rc::ptr_eq(known, span.function())) {
            functions.push((span.function().clone(), Hooks::default()));
        }
    }
    for (guard, draft) in drafts.iter().enumerate() {
        let keys = hooks::keys(&draft.spans).unwrap_or_else(|| vec![Key::default(); draft.spans.len()]);
        let spans: Vec<_> = draft.spans.iter().zip(keys).collect();
        functions
            .iter_mut()
            .for_each(|(function, hooks)| hooks::add(hooks, function, guard, &spans, draft.timeout_ms()));
    }
    functions.into_iter().map(|(function, hooks)| Patched::new(function, hooks)).collect()
}

impl Draft {
    /// Spans that a thread can be in at once are shared only if all are: a reader cannot become a writer without a gap.
    fn add(&mut self, mut span: Span) {
        span.shared &= !self.spans.iter().any(|other| !other.shared && other.meets(&span));
        let mut writers = if span.shared { Vec::new() } else { vec![span.clone()] };
        while let Some(writer) = writers.pop() {
            for reader in self.spans.iter_mut().filter(|other| other.shared && other.meets(&writer)) {
                reader.shared = false;
                writers.push(reader.clone());
            }
        }
        // A span inside another needs no hooks if it is only ever reached through that one's start.
        let holds = |outer: &Span, inner: &Span| {
            let is_sealed = || {
                let mut interior = outer.nodes.iter().filter(|&&node| node != outer.start);
                interior.all(|&node| outer.function().predecessors[node].iter().all(|it| outer.nodes.contains(it)))
            };
            Rc::ptr_eq(outer.function(), inner.function())
                && inner.nodes.is_subset(&outer.nodes)
                && (outer.address.is_none() || outer.address == inner.address)
                && (outer.start == inner.start || is_sealed())
        };
        if !self.spans.iter().any(|other| holds(other, &span)) {
            self.spans.retain(|other| !holds(&span, other));
            self.spans.push(span);
        }
    }

    fn timeout_ms(&self) -> u32 {
        if self.findings.iter().any(|finding| finding.kind.is_cycle()) { NESTING_TIMEOUT_MS } else { TIMEOUT_MS }
    }

    fn describe(&self) -> Guard {
        let region = |span: &Span| Region {
            first: span.stack[0].frame.clone(),
            last: span.last.clone(),
            instructions: span.nodes.len(),
            shared: span.shared,
            outside_lock: span.hoisted,
        };
        Guard {
            findings: self.findings.clone(),
            regions: self.spans.iter().map(region).collect(),
            uncovered: self.uncovered.clone(),
            per_object: hooks::keys(&self.spans).is_some(),
            timeout_ms: self.timeout_ms(),
        }
    }
}
