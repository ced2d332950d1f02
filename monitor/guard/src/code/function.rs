//! A function as a graph of instructions, with the parts that the compiler moved away and the padding after each.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use iced_x86::{FlowControl, Instruction, Mnemonic};
use petgraph::algo::dominators::{self, Dominators};
use petgraph::graph::{DiGraph, NodeIndex};
use racewatch_code::calls::{self, Call};
use racewatch_model::FileAddr;

use super::values::{self, State};
use super::{FrameAddress, Module, indirect};
use crate::Refusal;

/// An instruction's position in its function.
pub type Node = usize;

const MAX_PARTS: usize = 8;
const MAX_INSTRUCTIONS: usize = 50_000;
const MAX_EDGES: usize = 1_000_000;
const ALIGNMENT: u64 = 16;

pub struct Function {
    pub module: Rc<Module>,
    pub parts: Vec<Range<FileAddr>>,
    /// In address order.
    pub code: Vec<Instruction>,
    pub entry: Node,
    pub successors: Vec<Vec<Node>>,
    pub predecessors: Vec<Vec<Node>>,
    /// Control can arrive here by address: a call, a return, a jump table or an exception.
    pub pinned: Vec<bool>,
    dominators: OnceCell<Dominators<NodeIndex>>,
    values: OnceCell<Vec<Option<State>>>,
}

fn direct_target(instruction: &Instruction) -> Option<u64> {
    let jumps = matches!(instruction.flow_control(), FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch);
    (jumps || instruction.mnemonic() == Mnemonic::Xbegin).then(|| instruction.near_branch_target())
}

fn is_filler(instruction: &Instruction) -> bool {
    matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
}

impl Function {
    pub fn containing(module: &Rc<Module>, at: FileAddr) -> Result<Self, Refusal> {
        let refuse = |why| Refusal::Unpatchable { at, why };
        let parts = parts(module, at).ok_or(refuse("no unwind table says where its function begins and ends"))?;
        let mut code: Vec<_> = parts.iter().flat_map(|part| padded(module, part)).collect();
        code.sort_by_key(Instruction::ip);
        let overlaps = code.windows(2).any(|pair| pair[0].next_ip() > pair[1].ip());
        if code.len() > MAX_INSTRUCTIONS || overlaps || code.iter().any(Instruction::is_invalid) {
            return Err(refuse("its function is too large, or holds bytes that are no instructions"));
        }
        let is_entry = |part: &&Range<FileAddr>| {
            let is_from_outside = |jump: &Instruction| !part.contains(&FileAddr(jump.ip()));
            module.frame_address(part.start.0) == Some(FrameAddress::BARE)
                && !code.iter().any(|jump| direct_target(jump) == Some(part.start.0) && is_from_outside(jump))
        };
        let entry = parts.iter().find(is_entry).and_then(|it| code.binary_search_by_key(&it.start.0, |i| i.ip()).ok());
        let mut function = Self {
            module: module.clone(),
            entry: entry.ok_or(refuse("the start of its function is unknown"))?,
            successors: vec![Vec::new(); code.len()],
            predecessors: vec![Vec::new(); code.len()],
            pinned: vec![false; code.len()],
            dominators: OnceCell::new(),
            values: OnceCell::new(),
            parts,
            code,
        };
        function.link_branches().ok_or(refuse("a branch leads into the middle of an instruction"))?;
        function.link_tables().ok_or(refuse("its function has a computed jump whose targets are unknown"))?;
        function.link_landing_pads().ok_or(refuse("its function's exception table cannot be read"))?;
        function.link_neighbours();
        Ok(function)
    }

    fn link(&mut self, from: Node, to: Node) {
        self.successors[from].push(to);
        self.predecessors[to].push(from);
    }

    fn link_branches(&mut self) -> Option<()> {
        for node in self.nodes() {
            let instruction = self.code[node];
            if let Some(target) = direct_target(&instruction).filter(|&target| self.contains(FileAddr(target))) {
                self.link(node, self.node_at(target)?);
            } else if instruction.is_call_near()
                && let Some(target) = self.node_at(instruction.near_branch_target())
            {
                self.pinned[target] = true;
            }
        }
        for part in &self.parts {
            for &(target, source) in self.module.crossings_into(part) {
                let target = self.node_at(target)?;
                self.pinned[target] |= !self.contains(source);
            }
        }
        Some(())
    }

    fn link_tables(&mut self) -> Option<()> {
        let is_computed = |jump: &Instruction| jump.is_jmp_near_indirect() && !jump.is_ip_rel_memory_operand();
        let jumps: Vec<Node> = self.nodes().filter(|&node| is_computed(&self.code[node])).collect();
        if jumps.is_empty() {
            return Some(());
        }
        let is_case =
            |target| self.contains(FileAddr(target)) && self.node_at(target).is_some_and(|it| it != self.entry);
        let targets = indirect::jump_targets(&self.module.image, &self.code, is_case);
        let may_be_tail_call = |&jump: &Node| self.frame_address(jump) == Some(FrameAddress::BARE);
        if targets.is_empty() && !jumps.iter().all(may_be_tail_call) || targets.len() * jumps.len() > MAX_EDGES {
            return None;
        }
        for target in targets {
            let target = self.node_at(target)?;
            self.pinned[target] = true;
            jumps.iter().for_each(|&jump| self.link(jump, target));
        }
        Some(())
    }

    fn link_landing_pads(&mut self) -> Option<()> {
        for part in self.parts.clone() {
            let Some(table) = self.module.exception_table(part.start) else { continue };
            let mut linked = 0;
            for (calls, pad) in indirect::landing_pads(&self.module.image, part.start, table)? {
                let pad = self.node_at(pad)?;
                self.pinned[pad] = true;
                let position = |address| self.code.partition_point(|instruction| instruction.ip() < address);
                let nodes = position(calls.start).max(linked)..position(calls.end);
                linked = linked.max(nodes.end);
                nodes.filter(|&node| self.is_call(node)).collect::<Vec<_>>().iter().for_each(|&it| self.link(it, pad));
            }
        }
        Some(())
    }

    /// Comes last, because only then is it known which padding is never run.
    fn link_neighbours(&mut self) {
        self.pinned[self.entry] = true;
        for node in self.nodes() {
            if self.is_padding(node) {
                continue;
            }
            self.pinned[node] |= self.predecessors[node].is_empty();
            let Some(next) = self.next(node).filter(|&next| self.contains(self.address(next))) else { continue };
            // An indirect branch may land only on `endbr64`, so that stays, and what follows it counts as the target.
            self.pinned[next] |= self.code[node].flow_control() == FlowControl::Call
                || self.is_call(node)
                || self.code[node].mnemonic() == Mnemonic::Endbr64;
            if self.falls_through(node) && self.callee(node) != Some(Call::NoReturn) {
                self.link(node, next);
            }
        }
    }

    pub fn nodes(&self) -> Range<Node> {
        0..self.code.len()
    }

    pub fn address(&self, node: Node) -> FileAddr {
        FileAddr(self.code[node].ip())
    }

    pub fn contains(&self, at: FileAddr) -> bool {
        self.parts.iter().any(|part| part.contains(&at))
    }

    pub fn node_at(&self, address: u64) -> Option<Node> {
        self.code.binary_search_by_key(&address, Instruction::ip).ok()
    }

    pub fn node_around(&self, at: FileAddr) -> Option<Node> {
        self.code.partition_point(|instruction| instruction.ip() <= at.0).checked_sub(1)
    }

    /// The instruction that follows in memory.
    pub fn next(&self, node: Node) -> Option<Node> {
        (self.code.get(node + 1)?.ip() == self.code[node].next_ip()).then_some(node + 1)
    }

    pub fn falls_through(&self, node: Node) -> bool {
        use FlowControl::{Exception, IndirectBranch, Return, UnconditionalBranch};
        !matches!(self.code[node].flow_control(), UnconditionalBranch | IndirectBranch | Return | Exception)
    }

    /// Filler that nothing leads to.
    pub fn is_padding(&self, node: Node) -> bool {
        is_filler(&self.code[node]) && self.predecessors[node].is_empty() && !self.pinned[node]
    }

    pub fn is_call(&self, node: Node) -> bool {
        self.code[node].is_call_near() || self.code[node].is_call_near_indirect()
    }

    /// Whether this is a branch to another function.
    pub fn is_tail_call(&self, node: Node) -> bool {
        direct_target(&self.code[node]).is_some_and(|target| !self.contains(FileAddr(target)))
    }

    pub fn callee(&self, node: Node) -> Option<Call> {
        calls::classify(self.module.image.branch_name(self.is_call(node).then(|| &self.code[node])?)?)
    }

    pub fn frame_address(&self, node: Node) -> Option<FrameAddress> {
        self.module.frame_address(self.code[node].ip())
    }

    /// The instructions that every path to `node` passes, nearest first.
    pub fn dominators(&self, node: Node) -> impl Iterator<Item = Node> {
        let tree = self.dominators.get_or_init(|| {
            let mut graph = DiGraph::<(), ()>::new();
            let indices: Vec<_> = self.nodes().map(|_| graph.add_node(())).collect();
            for from in self.nodes() {
                graph.extend_with_edges(self.successors[from].iter().map(|&to| (indices[from], indices[to])));
            }
            dominators::simple_fast(&graph, indices[self.entry])
        });
        tree.strict_dominators(NodeIndex::new(node)).into_iter().flatten().map(NodeIndex::index)
    }

    /// The registers just before `node` runs.
    pub fn values(&self, node: Node) -> Option<&State> {
        self.values.get_or_init(|| values::analyse(self)).get(node)?.as_ref()
    }
}

/// The ranges that belong together with the one that holds `at`. A jump that is no tail call joins two.
fn parts(module: &Module, at: FileAddr) -> Option<Vec<Range<FileAddr>>> {
    let image = &module.image;
    let jumps =
        |part: &Range<FileAddr>| image.instructions(part.clone()).into_iter().filter_map(|it| direct_target(&it));
    let mut parts = vec![image.function_at(at)?];
    let mut done = 0;
    while let Some(part) = parts.get(done).cloned() {
        for target in jumps(&part).map(FileAddr) {
            if parts.iter().any(|known| known.contains(&target)) || image.is_stub(target) {
                continue;
            }
            let Some(other) = image.function_at(target) else { continue };
            let comes_back = || jumps(&other).any(|back| part.start.0 < back && back < part.end.0);
            if other.start != target || module.frame_address(target.0) != Some(FrameAddress::BARE) || comes_back() {
                parts.push(other);
            }
            if parts.len() > MAX_PARTS {
                return None;
            }
        }
        done += 1;
    }
    Some(parts)
}

fn padded(module: &Module, part: &Range<FileAddr>) -> Vec<Instruction> {
    let image = &module.image;
    let gap = part.end..FileAddr(part.end.0.checked_next_multiple_of(ALIGNMENT).unwrap_or(0));
    let is_free = |filler: &Instruction| is_filler(filler) && image.function_at(FileAddr(filler.ip())).is_none();
    image
        .instructions(part.clone())
        .into_iter()
        .chain(image.instructions(gap).into_iter().take_while(is_free))
        .collect()
}
