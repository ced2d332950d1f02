//! A stretch of one function during which a guard is held.

use std::rc::Rc;

use racewatch_code::calls::Call;
use racewatch_model::report::Frame;

use super::access;
use super::stack::Point;
use crate::code::values::Sum;
use crate::code::{Function, Node, Nodes, locks};

const BRIDGE_INSTRUCTIONS: usize = 64;

#[derive(Clone)]
pub struct Span {
    /// The frame of the span's first event, and its callers. Never empty.
    pub stack: Vec<Point>,
    pub last: Frame,
    /// The guard is taken before this instruction.
    pub start: Node,
    /// It is released on the way to any instruction but these.
    pub nodes: Nodes,
    /// Other shared spans may run at the same time.
    pub shared: bool,
    /// The object, if it is known.
    pub address: Option<Sum>,
    /// A function on the way to one of its events takes a lock.
    pub locks_inside: bool,
    /// It was widened to begin before a lock of the program.
    pub hoisted: bool,
}

impl Span {
    pub fn function(&self) -> &Rc<Function> {
        &self.stack[0].function
    }

    pub fn covers(&self, point: &Point) -> bool {
        point.shares_function(&self.stack[0]) && self.nodes.contains(&point.node)
    }

    /// Whether a thread can be in both at once.
    pub fn meets(&self, other: &Self) -> bool {
        Rc::ptr_eq(self.function(), other.function()) && !self.nodes.is_disjoint(&other.nodes)
            || self.stack.iter().any(|point| other.covers(point))
            || other.stack.iter().any(|point| self.covers(point))
    }

    pub fn takes_locks(&self) -> bool {
        self.locks_inside || self.nodes.iter().any(|&node| locks::effect(self.function(), node).takes)
    }

    /// Whether it is one load or one store, which a lock cannot make more atomic.
    pub fn is_indivisible(&self) -> bool {
        let instruction = &self.function().code[self.start];
        let touch = access::touch(instruction);
        let is_bulk = self.function().is_call(self.start) || instruction.is_string_instruction();
        self.nodes.len() == 1 && !is_bulk && touch.reads != touch.writes
    }

    /// Whether it both reads and writes its object, or hands it to a function.
    pub fn is_operation(&self) -> bool {
        let function = self.function();
        let touches = || self.nodes.iter().map(|&node| access::touch(&function.code[node]));
        function.is_call(self.stack[0].node) || touches().any(|it| it.reads) && touches().any(|it| it.writes)
    }

    /// From this span to a later one in the same function, if the way is short and waits for no other thread.
    pub fn bridge_to(&self, later: &Self) -> Option<Self> {
        let function = self.function();
        (Rc::ptr_eq(function, later.function()) && function.dominators(later.start).any(|it| it == self.start))
            .then_some(())?;
        let way = function.between(self.start, later.start).filter(|way| way.len() <= BRIDGE_INSTRUCTIONS)?;
        let may_wait = |&node: &Node| {
            matches!(function.callee(node), Some(Call::Wait | Call::Exchange | Call::Yield))
                || node != later.start
                    && function
                        .after(node, |it| it == self.start || it == later.start)
                        .any(|it| it == node && it != self.start)
        };
        (!way.iter().any(may_wait)).then(|| Self {
            last: later.last.clone(),
            nodes: &(&way | &self.nodes) | &later.nodes,
            shared: self.shared && later.shared,
            address: self.address.clone().filter(|_| self.address == later.address),
            ..self.clone()
        })
    }

    /// The spans that take the guard before any lock that is held here. Taken under such a lock, it would form a cycle
    /// with a thread that holds the guard and wants the lock.
    pub fn outside_locks(self) -> Vec<Self> {
        let levels = self.stack.len();
        self.outside_locks_below(levels)
    }

    /// The outermost lock that frame `level` holds, and the instruction at which it holds it.
    fn lock_held_in(&self, level: usize) -> Option<(Node, Node)> {
        let function = &self.stack[level].function;
        let node = if level == 0 { self.start } else { self.stack[level].node };
        // Code that only looks like a lock must not make a region of a thread's whole life.
        let is_direct =
            |call: &Point| call.function.module.image.branch_target(&call.function.code[call.node]).is_some();
        let is_brief =
            !self.stack[..level].iter().any(Point::is_in_loop) && self.stack[1..=level].iter().all(is_direct);
        let is_believed = |&lock: &Node| is_brief || matches!(function.callee(lock), Some(Call::Lock { .. }));
        Some((locks::held(function, node).into_iter().rfind(is_believed)?, node))
    }

    fn outside_locks_below(self, levels: usize) -> Vec<Self> {
        let held = (0..levels).rev().find_map(|level| Some((level, self.lock_held_in(level)?)));
        let Some((level, (lock, node))) = held else { return vec![self] };
        let function = &self.stack[level].function;
        let mut nodes = function.between(lock, node).unwrap_or_default();
        let inner = if level == 0 { self.nodes.clone() } else { [node].into() };
        // Holding on until the unlock spares the next thread from sleeping on the program's lock.
        let ends = inner.iter().filter(|&&it| function.successors[it].iter().any(|next| !inner.contains(next)));
        let tails = ends.filter_map(|&end| function.between(end, locks::release_soon_after(function, end)?));
        nodes.extend(tails.flatten().chain(inner.iter().copied()));
        let waits = nodes.iter().any(|&it| function.callee(it) == Some(Call::Wait));
        nodes.retain(|&it| function.callee(it) != Some(Call::Wait));
        let repeats = function.after(node, |it| it == lock).any(|it| it == node);
        let outer = Self {
            stack: self.stack[level..].to_vec(),
            last: if level == 0 { &self.last } else { &self.stack[level].frame }.clone(),
            start: lock,
            nodes,
            address: self.address.clone().and_then(|address| access::lift(address, &self.stack[..=level])),
            hoisted: true,
            ..self
        };
        // The inner span stays for other callers, and for later rounds.
        let inner = if level > 0 || waits || repeats { self.outside_locks_below(level) } else { Vec::new() };
        [vec![outer], inner].concat()
    }
}
