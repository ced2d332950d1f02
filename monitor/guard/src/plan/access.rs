//! What belongs to one access: the load of its update, the other words of its copy, and its twins.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::stack::Point;
use crate::code::values::{self, Sum};
use crate::code::{Function, Node, Nodes};

/// How many instructions may lie between the load and the store of an update.
const UPDATE_INSTRUCTIONS: usize = 64;
/// How many may lie between two words of one copy, and how far apart the words may be.
const COPY_GAP: usize = 4;
const COPY_BYTES: u64 = 64;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Touch {
    pub reads: bool,
    pub writes: bool,
}

/// What an instruction does to memory, pushes and pops aside.
pub fn touch(instruction: &Instruction) -> Touch {
    let mut factory = InstructionInfoFactory::new();
    let memory = factory.info(instruction).used_memory().iter();
    let accesses = memory.filter(|used| !instruction.is_stack_instruction() || used.base() != Register::RSP);
    accesses.fold(Touch::default(), |touch, used| Touch {
        reads: touch.reads || !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite | OpAccess::NoMemAccess),
        writes: touch.writes || racewatch_code::is_write(used.access()),
    })
}

pub fn address(function: &Function, node: Node) -> Option<Sum> {
    let instruction = &function.code[node];
    let is_access = !function.is_call(node) && !matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
    values::address(instruction, function.values(node).filter(|_| is_access)?)
}

/// An address in `stack[0]`'s function, in the terms of the function of the last frame.
pub fn lift(address: Sum, stack: &[Point]) -> Option<Sum> {
    stack.windows(2).try_fold(address, |address, pair| {
        let (callee, caller) = (&pair[0].function, &pair[1].function);
        let target = caller.module.image.branch_target(&caller.code[pair[1].node])?;
        let is_direct = caller.module.bias == callee.module.bias && target == callee.address(callee.entry);
        address.for_caller(caller.values(pair[1].node).filter(|_| is_direct)?)
    })
}

/// Whether two instructions may mean the same variable. A pointer that was loaded twice looks like two pointers.
fn may_alias(function: &Function, one: Node, other: Node) -> bool {
    let (Some(a), Some(b)) = (address(function, one), address(function, other)) else { return false };
    let shape = |node: Node| {
        let it = &function.code[node];
        (
            it.memory_displacement64(),
            it.memory_size().size(),
            it.memory_index_scale(),
            it.memory_base() == Register::RSP,
        )
    };
    if a.terms == b.terms { a == b } else { !a.is_global() && !b.is_global() && shape(one) == shape(other) }
}

/// The load that a store's value, or the decision to store, may come from.
fn load_of(function: &Function, store: Node) -> Option<Node> {
    let instruction = &function.code[store];
    let is_computed = instruction.op_kinds().any(|kind| kind == OpKind::Register);
    let earlier = function.dominators(store).take(UPDATE_INSTRUCTIONS);
    let mut earlier = earlier.take_while(|&node| is_computed || !function.is_call(node));
    let load = earlier.find(|&node| may_alias(function, node, store))?;
    (touch(instruction).writes && !touch(&function.code[load]).writes).then_some(load)
}

/// The furthest access of the same kind to the same object in straight code. `step` gives the neighbour.
fn end_of_copy(function: &Function, node: Node, step: impl Fn(Node) -> Option<Node>) -> Node {
    let Some(origin) = address(function, node) else { return node };
    let (mut end, mut at) = (node, node);
    while let Some(next) = step(at).filter(|&next| next.abs_diff(end) <= COPY_GAP) {
        let (upper, lower) = (at.min(next), at.max(next));
        let is_straight = function.successors[upper] == [lower] && function.predecessors[lower] == [upper];
        if !is_straight || function.is_call(next) || function.code[next].has_lock_prefix() {
            break;
        }
        let is_near = |it: Sum| it.terms == origin.terms && it.constant.abs_diff(origin.constant) <= COPY_BYTES;
        if address(function, next).is_some_and(is_near) && touch(&function.code[next]) == touch(&function.code[node]) {
            end = next;
        }
        at = next;
    }
    end
}

/// The instructions that make one operation with an access.
pub struct Operation {
    pub start: Node,
    pub nodes: Nodes,
    pub writes: bool,
}

pub fn operation(function: &Function, node: Node) -> Operation {
    let start = load_of(function, node).unwrap_or_else(|| end_of_copy(function, node, |at| at.checked_sub(1)));
    let later = function.after(node, |it| it == start).take(UPDATE_INSTRUCTIONS);
    let stores: Vec<Node> = later.filter(|&store| load_of(function, store) == Some(node)).collect();
    let ends = stores.iter().copied().chain([node, end_of_copy(function, node, |at| function.next(at))]);
    let nodes = ends.filter_map(|end| function.between(start, end)).flatten().collect();
    Operation { start, nodes, writes: touch(&function.code[node]).writes || !stores.is_empty() }
}

/// The other instructions of the function that surely access the same address, or call the same function.
pub fn twins(function: &Function, node: Node) -> Vec<Node> {
    let callee =
        |node: Node| function.is_call(node).then(|| function.module.image.branch_target(&function.code[node]))?;
    let (own_address, own_callee) = (address(function, node), callee(node));
    let is_twin = |other: Node| {
        own_address.is_some() && address(function, other) == own_address
            || own_callee.is_some() && callee(other) == own_callee
    };
    function.nodes().filter(|&other| other != node && is_twin(other)).collect()
}
