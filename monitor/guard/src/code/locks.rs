//! Where a function takes and releases the program's own locks: by calls, by wrappers, or by inlined atomics.
//!
//! A mistake here costs speed or a timeout, never safety.

use iced_x86::{Instruction, Mnemonic, OpKind};
use racewatch_code::calls::{self, Call};
use racewatch_model::FileAddr;

use super::{Function, Module, Node};

const CALL_DEPTH: u8 = 3;
/// A longer function is not taken for a wrapper that returns with a lock taken or released.
const WRAPPER_INSTRUCTIONS: usize = 64;
/// How far before an atomic instruction its operand is set, and how far after it the slow path is called.
const IDIOM_INSTRUCTIONS: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effect {
    pub takes: bool,
    pub releases: bool,
}

const TAKES: Effect = Effect { takes: true, releases: false };
const RELEASES: Effect = Effect { takes: false, releases: true };

pub fn effect(function: &Function, node: Node) -> Effect {
    let instruction = &function.code[node];
    if function.is_call(node) || function.is_tail_call(node) || instruction.is_jmp_near_indirect() {
        of_call(&function.module, instruction, CALL_DEPTH)
    } else {
        of_atomic(&function.code[..=node])
    }
}

/// Of the last instruction of `code`. Storing zero unlocks.
fn of_atomic(code: &[Instruction]) -> Effect {
    let Some((atomic, earlier)) = code.split_last().filter(|(last, _)| last.op0_kind() == OpKind::Memory) else {
        return Effect::default();
    };
    let source = atomic.op1_register().full_register();
    let setter =
        || earlier.iter().rev().take(IDIOM_INSTRUCTIONS).find(|it| it.op0_register().full_register() == source);
    let stored = || match setter()? {
        it if it.mnemonic() == Mnemonic::Xor && it.op0_register() == it.op1_register() => Some(0),
        it if it.mnemonic() == Mnemonic::Mov => it.try_immediate(1).ok(),
        _ => None,
    };
    match atomic.mnemonic() {
        Mnemonic::Xchg | Mnemonic::Cmpxchg if stored() == Some(0) => RELEASES,
        Mnemonic::Xchg if stored().is_some() => TAKES,
        Mnemonic::Cmpxchg | Mnemonic::Bts if atomic.has_lock_prefix() => TAKES,
        Mnemonic::Xadd if atomic.has_lock_prefix() => RELEASES,
        _ => Effect::default(),
    }
}

fn of_call(module: &Module, call: &Instruction, depth: u8) -> Effect {
    match module.image.branch_name(call).and_then(calls::classify) {
        Some(Call::Lock { .. }) => TAKES,
        Some(Call::Unlock) => RELEASES,
        Some(_) => Effect::default(),
        None => {
            let callee = module.image.branch_target(call).zip(depth.checked_sub(1));
            callee.map(|(start, depth)| of_function(module, start, depth)).unwrap_or_default()
        }
    }
}

fn of_function(module: &Module, start: FileAddr, depth: u8) -> Effect {
    if let Some(&known) = module.lock_effects.borrow().get(&(start, depth)) {
        return known;
    }
    let range = module.image.function_at(start).filter(|range| range.start == start).unwrap_or_default();
    let code = module.image.instructions(range.clone());
    let mut all = Effect::default();
    for (at, instruction) in code.iter().enumerate() {
        let leaves = instruction.is_jmp_short_or_near() && !range.contains(&FileAddr(instruction.near_branch_target()));
        let indirect = instruction.is_call_near_indirect() || instruction.is_jmp_near_indirect();
        let calls = leaves || indirect || instruction.is_call_near();
        let one = if calls { of_call(module, instruction, depth) } else { of_atomic(&code[..=at]) };
        all = Effect { takes: all.takes || one.takes, releases: all.releases || one.releases };
    }
    if code.len() > WRAPPER_INSTRUCTIONS {
        all.releases = all.takes;
    }
    module.lock_effects.borrow_mut().insert((start, depth), all);
    all
}

/// Where the locks were taken that this function holds at `node`, innermost first.
pub fn held(function: &Function, node: Node) -> Vec<Node> {
    let (mut released, mut held) = (0, Vec::new());
    for earlier in function.dominators(node) {
        match effect(function, earlier) {
            RELEASES => released += 1,
            TAKES if released > 0 => released -= 1,
            TAKES => held.push(earlier),
            _ => {}
        }
    }
    // What is never released here was no lock. A spin lock, though, is released by a plain store.
    let is_spin_lock = |lock: Node| matches!(function.code[lock].mnemonic(), Mnemonic::Xchg | Mnemonic::Bts);
    held.retain(|&lock| {
        is_spin_lock(lock) || function.after(node, |it| it == lock).any(|later| effect(function, later).releases)
    });
    held
}

/// The release that follows `node` with no other call before it.
pub fn release_soon_after(function: &Function, node: Node) -> Option<Node> {
    let mut soon = function.after(node, |it| function.is_call(it)).take(WRAPPER_INSTRUCTIONS);
    soon.find(|&later| effect(function, later) == RELEASES).filter(|&release| !function.successors[release].is_empty())
}

/// The first and the last instruction of the acquisition at `node`. An inlined lock is an atomic instruction, and a call
/// that waits if that fails.
pub fn acquisition(function: &Function, node: Node) -> (Node, Node) {
    let slow_path = |atomic: Node| {
        let is_branch = |&it: &Node| function.code[it].is_jcc_short_or_near();
        let branch = function.after(atomic, |_| false).take(IDIOM_INSTRUCTIONS).find(is_branch)?;
        let near = function.after(branch, |it| function.is_call(it)).take(2 * IDIOM_INSTRUCTIONS);
        near.into_iter().find(|&it| function.is_call(it) && effect(function, it).takes)
    };
    if !function.is_call(node) {
        return (node, slow_path(node).unwrap_or(node));
    }
    let is_fast_path = |&it: &Node| !function.is_call(it) && effect(function, it) == TAKES;
    (function.dominators(node).take(IDIOM_INSTRUCTIONS).find(is_fast_path).unwrap_or(node), node)
}
