//! Where a guard's spans take and release it.

use std::rc::Rc;

use iced_x86::Mnemonic;
use racewatch_model::Reg;

use super::span::Span;
use crate::code::values::{Sum, Unknown};
use crate::code::{Function, Node, Nodes};
use crate::patch::{Hook, Hooks, Key, Step};
use crate::runtime;

/// How the registers at `node` give `address`.
fn key(function: &Function, node: Node, address: &Sum) -> Option<Key> {
    let state = function.values(node)?;
    let registers = || (0..16).map(Reg).filter(|&reg| reg != Reg::RSP).map(|reg| (reg, &state[usize::from(reg.0)]));
    if let Some((reg, value)) = registers().find(|(_, value)| value.terms == address.terms) {
        return Some(Key { terms: vec![(reg, 1)], constant: address.constant.wrapping_sub(value.constant) });
    }
    let mut key = Key { terms: Vec::new(), constant: address.constant };
    for &(unknown, factor) in &address.terms {
        let offset = if unknown == Unknown::Bias {
            function.module.bias as i64
        } else {
            let (reg, value) = registers().find(|(_, value)| value.terms[..] == [(unknown, 1)])?;
            key.terms.push((reg, factor));
            value.constant.wrapping_neg()
        };
        key.constant = key.constant.wrapping_add(offset.wrapping_mul(factor.into()));
    }
    Some(key)
}

/// A key for each span, if every one of them knows its object before it begins.
pub fn keys(spans: &[Span]) -> Option<Vec<Key>> {
    let key = |span: &Span| key(span.function(), span.start, span.address.as_ref().filter(|it| !it.is_global())?);
    spans.iter().map(key).collect()
}

/// Adds the hooks of guard number `guard` for those of its spans that are in `function`.
pub fn add(hooks: &mut Hooks, function: &Rc<Function>, guard: usize, spans: &[(&Span, Key)], timeout_ms: u32) {
    let spans: Vec<_> = spans.iter().filter(|(span, _)| Rc::ptr_eq(span.function(), function)).collect();
    let inside: Nodes = spans.iter().flat_map(|(span, _)| span.nodes.iter().copied()).collect();
    // Coming to a span's start from inside ends one pass and begins another, unless it is in the middle of a span.
    let goes_on = |node: Node| spans.iter().any(|(span, _)| span.start != node && span.nodes.contains(&node));
    let exits: Nodes = inside.iter().flat_map(|&node| &function.successors[node]).copied().collect();
    let leave = Hook { guard, step: Step::Leave };
    for exit in exits.into_iter().filter(|&node| !goes_on(node)) {
        match function.code[exit].mnemonic() {
            Mnemonic::Ud2 | Mnemonic::Int3 | Mnemonic::Hlt => {}
            Mnemonic::Endbr64 => {
                hooks.before.entry(function.next(exit).unwrap_or(exit)).or_default().insert(0, leave.clone())
            }
            _ => hooks.before.entry(exit).or_default().insert(0, leave.clone()),
        }
    }
    for &node in inside.iter().filter(|&&node| function.is_tail_call(node)) {
        hooks.escaping.entry(node).or_default().push(leave.clone());
    }
    let mut starts = Nodes::new();
    for (span, key) in spans.iter().filter(|(span, _)| starts.insert(span.start)) {
        let step = Step::Enter { key: key.clone(), mode: runtime::mode(span.shared, timeout_ms) };
        hooks.before.entry(span.start).or_default().push(Hook { guard, step });
    }
}
