//! The spans that must exclude each other for one finding not to happen.

use racewatch_code::calls::Call;
use racewatch_model::report::{Action, Event, Finding, Kind, ObjectKind, Storage};

use super::access::{self, Operation};
use super::span::Span;
use super::stack::{self, Point, Program};
use crate::Refusal;
use crate::code::values::Sum;
use crate::code::{Node, Nodes, locks};

const MAX_EVENTS: usize = 256;
const MAX_TWINS: usize = 16;

pub struct Spans {
    pub needed: Vec<Span>,
    /// Further accesses to the same bytes. One that cannot be patched is left out.
    pub further: Vec<Span>,
}

pub fn spans(program: &mut Program, finding: &Finding) -> Result<Spans, Refusal> {
    if finding.storage == Some(Storage::SharedMapping) {
        return Err(Refusal::Unsupported("the variable is shared between processes, and a guard works within one"));
    }
    let is_access = |event: &Event| matches!(event.action, Action::Read | Action::Write);
    let are_accesses = finding.events.iter().all(is_access);
    let (mut needed, remote) = match (finding.kind, &finding.events[..]) {
        (Kind::OrderViolation, _) => return Err(Refusal::Incurable("an order violation")),
        (Kind::LostWakeup, _) => return Err(Refusal::Incurable("a lost wake-up")),
        (kind, events) if kind.is_cycle() && events.len() <= MAX_EVENTS => {
            return Ok(Spans { needed: nestings(program, events)?, further: Vec::new() });
        }
        (Kind::DataRace, both @ [_, _]) if are_accesses => (Vec::new(), both),
        (Kind::AtomicityViolation, [first, remote, last]) if are_accesses && first.thread == last.thread => {
            (region(program, first, last)?, std::slice::from_ref(remote))
        }
        _ => return Err(Refusal::Damaged("the events do not fit the kind of the finding".into())),
    };
    let mut further = Vec::new();
    for event in remote {
        let stack = program.stack(event)?;
        further.extend(twins(&stack));
        needed.push(single(stack, event.action));
    }
    for event in finding.related.iter().filter(|event| is_access(event)).take(MAX_EVENTS) {
        if let Ok(stack) = program.stack(event) {
            further.extend(twins(&stack));
            further.push(single(stack, event.action));
        }
    }
    // Accesses of different sizes can overlap without having one address.
    let size = finding.events[0].size;
    if finding.events.iter().chain(&finding.related).any(|event| event.size != size) {
        needed.iter_mut().for_each(|span| span.address = None);
    }
    Ok(Spans { needed, further })
}

fn single(stack: Vec<Point>, action: Action) -> Span {
    let Point { function, node, frame } = &stack[0];
    let Operation { start, nodes, writes } = access::operation(function, *node);
    Span {
        last: frame.clone(),
        start,
        nodes,
        shared: action == Action::Read && !writes && !function.is_call(*node),
        address: access::address(function, *node),
        locks_inside: false,
        hoisted: false,
        stack,
    }
}

fn twins(stack: &[Point]) -> Vec<Span> {
    let point = &stack[0];
    let twins = access::twins(&point.function, point.node).into_iter().filter(|&twin| !point.function.is_call(twin));
    let span =
        |twin| single([point.moved_to(twin)].into_iter().chain(stack[1..].iter().cloned()).collect(), Action::Read);
    twins.take(MAX_TWINS).map(span).collect()
}

/// The two stacks, and the level in each of the call that holds both.
fn in_one_call(program: &mut Program, first: &Event, last: &Event) -> Result<[(Vec<Point>, usize); 2], Refusal> {
    let are_callers_sure = first.action != Action::Acquire;
    let (first, last) = (program.stack(first)?, program.stack(last)?);
    let levels = stack::common_frame(&first, &last, are_callers_sure);
    let (one, other) = levels.ok_or(Refusal::Unsupported("the two ends of the region are not within one call"))?;
    // After a tail call the region is one whole call, which must not be a thread's main loop.
    if first[one].is(&last[other]) && first[..one].iter().chain(&last[..other]).any(Point::is_in_loop) {
        return Err(TWO_ROUNDS);
    }
    Ok([(first, one), (last, other)])
}

fn path(from: &Point, to: Node) -> Result<Nodes, Refusal> {
    let function = &from.function;
    let nodes = function.between(from.node, to);
    let nodes =
        nodes.ok_or(Refusal::Unsupported("the region begins in one call of a function and ends in the next"))?;
    if nodes.iter().any(|&node| function.callee(node) == Some(Call::Wait)) {
        return Err(Refusal::Incurable("a region that waits on a condition, for which other threads must run"));
    }
    Ok(nodes)
}

const TWO_ROUNDS: Refusal = Refusal::Unsupported("the region runs from one round of a loop to the next");

fn region(program: &mut Program, first_event: &Event, last_event: &Event) -> Result<Vec<Span>, Refusal> {
    let [(first, level), (last, last_level)] = in_one_call(program, first_event, last_event)?;
    let (from, to) = (&first[level], &last[last_level]);
    let function = &from.function;
    if first[0].is(&last[0]) && from.is(to) && first_event.action == last_event.action {
        return Err(TWO_ROUNDS);
    }
    let only_reads = |stack: &[Point], event: &Event| single(stack.to_vec(), event.action).shared;
    let address = |stack: &[Point]| access::lift(access::address(&stack[0].function, stack[0].node)?, stack);
    let same_object = |(one, other): (Sum, Sum)| (one == other).then_some(one);
    let takes_lock = |point: &Point| point.function.nodes().any(|node| locks::effect(&point.function, node).takes);
    let (opening, closing) = (access::operation(function, from.node), access::operation(function, to.node));
    let closing = closing.nodes.into_iter().filter(|node| function.dominators(*node).any(|it| it == to.node));
    let span = Span {
        stack: first[level..].to_vec(),
        last: to.frame.clone(),
        start: opening.start,
        nodes: path(from, to.node)?.into_iter().chain(opening.nodes).chain(closing).collect(),
        shared: only_reads(&first, first_event) && only_reads(&last, last_event),
        address: address(&first[..=level]).zip(address(&last[..=last_level])).and_then(same_object),
        locks_inside: first[..level].iter().chain(&last[..last_level]).any(takes_lock),
        hoisted: false,
    };
    // A compiler that rotates or threads a loop makes copies of the first access.
    let mut spans = vec![span.clone()];
    if from.node != to.node && !function.dominators(to.node).any(|node| node == from.node) {
        for twin in access::twins(function, from.node).into_iter().take(MAX_TWINS) {
            let is_copy = function.code[twin].mnemonic() == function.code[from.node].mnemonic() && twin != to.node;
            let leads_there = || function.after(twin, |it| it == from.node).any(|it| it == to.node);
            if let Some(nodes) = path(&from.moved_to(twin), to.node).ok().filter(|_| is_copy && leads_there()) {
                let stack = [from.moved_to(twin)].into_iter().chain(first[level + 1..].iter().cloned()).collect();
                spans.push(Span { stack, start: twin, nodes, ..span.clone() });
            }
        }
    }
    Ok(spans)
}

/// For each thread of a cycle, from before its outer lock until it has the inner one.
fn nestings(program: &mut Program, events: &[Event]) -> Result<Vec<Span>, Refusal> {
    let kind = |event: &Event| event.object.as_ref().map(|object| object.kind);
    let mut spans = Vec::new();
    for thread in events.chunk_by(|one, other| one.thread == other.thread) {
        let is_lock = |event: &Event| {
            matches!(event.action, Action::Acquire | Action::Wait)
                && !matches!(kind(event), Some(ObjectKind::Condition | ObjectKind::Thread))
        };
        let span = match thread {
            _ if !thread.iter().all(is_lock) => return Err(Refusal::Incurable("a wait for a thread or a condition")),
            [inner] if inner.action == Action::Wait => inferred_nesting(program.stack(inner)?)?,
            [outer, .., inner] => {
                let [(first, level), (last, last_level)] = in_one_call(program, outer, inner)?;
                if first[level].is(&last[last_level]) && first[0].is(&last[0]) {
                    return Err(TWO_ROUNDS);
                }
                Span {
                    shared: kind(outer) == Some(ObjectKind::ReadLock),
                    ..nesting(&first[level..], &last[last_level])?
                }
            }
            _ => return Err(Refusal::Incurable("a lock that its owner never releases")),
        };
        spans.push(span);
    }
    if spans.len() < 2 {
        return Err(Refusal::Incurable("a thread that waits for a lock that it holds, or whose owner has gone"));
    }
    // Readers may overlap each other only if the cycle needs someone else as well.
    if spans.iter().all(|span| span.shared) {
        spans.iter_mut().for_each(|span| span.shared = false);
    }
    Ok(spans)
}

fn inferred_nesting(inner: Vec<Point>) -> Result<Span, Refusal> {
    let outer = inner.iter().enumerate().find_map(|(level, point)| {
        let (start, _) = locks::acquisition(&point.function, point.node);
        Some((level, point.moved_to(*locks::held(&point.function, start).first()?)))
    });
    let (level, outer) = outer.ok_or(Refusal::Unsupported("it is not known where a thread took its first lock"))?;
    nesting(&[&[outer], &inner[level + 1..]].concat(), &inner[level])
}

fn nesting(outer: &[Point], inner: &Point) -> Result<Span, Refusal> {
    let (start, _) = locks::acquisition(&inner.function, outer[0].node);
    let (_, end) = locks::acquisition(&inner.function, inner.node);
    Ok(Span {
        stack: outer.to_vec(),
        last: inner.frame.clone(),
        start,
        nodes: path(&outer[0].moved_to(start), end)?,
        shared: false,
        address: None,
        locks_inside: true,
        hoisted: false,
    })
}
