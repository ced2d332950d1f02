//! Chooses the instructions to move, so that every door has room.
//!
//! The bytes under a door must be unreachable: each instruction there is moved, and so is all that leads to it. This
//! holds for each page alone. A page is patched in one write, so the code is sound wherever racewatch dies.

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{FlowControl, Mnemonic, OpKind};

use crate::code::{Function, Node, Nodes};
use crate::{PAGE, Refusal};

pub const JUMP: u64 = 5;
pub const SHORT_JUMP: u64 = 2;
const MAX_MOVED: usize = 1024;
/// How many instructions either side of a door are tried for an island.
const ISLAND_SEARCH: usize = 24;

pub struct Layout {
    pub moved: Nodes,
    /// A door with no room for a long jump has a short one to an *island*: unreachable bytes that hold the long one.
    pub doors: BTreeMap<Node, Option<u64>>,
}

struct Arranger<'a> {
    function: &'a Function,
    moved: Nodes,
}

impl Layout {
    pub fn arrange(function: &Function, hooked: Nodes) -> Result<Self, Refusal> {
        let refuse = |node, why| Refusal::Unpatchable { at: function.address(node), why };
        let mut arranger = Arranger { function, moved: hooked };
        if let Some(&node) = arranger.moved.iter().find(|&&node| !arranger.is_movable(node)) {
            return Err(refuse(node, "this instruction cannot be moved"));
        }
        loop {
            let count = arranger.moved.len();
            let outcome = arranger.settle().and_then(|cramped| arranger.place(&cramped));
            match outcome {
                Ok(doors) => return Ok(Self { moved: arranger.moved, doors }),
                Err(_) if (count + 1..MAX_MOVED).contains(&arranger.moved.len()) => {}
                Err(node) => return Err(refuse(node, "there is no room for a jump")),
            }
        }
    }
}

impl Arranger<'_> {
    fn page(&self, node: Node) -> u64 {
        self.function.code[node].ip() / PAGE
    }

    fn is_movable(&self, node: Node) -> bool {
        let instruction = &self.function.code[node];
        match instruction.flow_control() {
            FlowControl::Next => instruction.mnemonic() != Mnemonic::Endbr64,
            FlowControl::Return => true,
            FlowControl::IndirectBranch => instruction.is_jmp_near_indirect(),
            FlowControl::UnconditionalBranch => instruction.op0_kind() == OpKind::NearBranch64,
            FlowControl::ConditionalBranch => instruction.is_jcc_short_or_near(),
            FlowControl::Call | FlowControl::IndirectCall => self.function.is_call(node),
            _ => instruction.mnemonic() == Mnemonic::Ud2,
        }
    }

    /// Whether control will come to the original instruction whatever else is moved.
    fn is_fixed(&self, node: Node) -> bool {
        let stays = |&from: &Node| self.page(from) != self.page(node) || !self.is_movable(from);
        self.function.pinned[node] || self.function.predecessors[node].iter().any(stays)
    }

    fn is_door(&self, node: Node) -> bool {
        self.is_fixed(node) || self.function.predecessors[node].iter().any(|from| !self.moved.contains(from))
    }

    /// What must move so that `bytes` at `door` can be overwritten.
    fn clearance(&self, door: Node, bytes: u64) -> Option<Vec<Node>> {
        let end = self.function.code[door].ip() + bytes;
        let (mut node, mut needed) = (door, Vec::new());
        while self.function.code[node].next_ip() < end {
            node = self.function.next(node)?;
            if !self.function.is_padding(node) {
                (self.is_movable(node) && !self.is_fixed(node)).then_some(())?;
                needed.push(node);
                needed.extend(&self.function.predecessors[node]);
            }
        }
        ((end - 1) / PAGE == self.page(door)).then_some(needed)
    }

    /// Moves more until every door has room, and returns those that have room only for a short jump.
    fn settle(&mut self) -> Result<Nodes, Node> {
        loop {
            let (count, mut cramped) = (self.moved.len(), Nodes::new());
            for door in self.moved.clone() {
                if !self.is_door(door) {
                    continue;
                }
                let needed = match self.clearance(door, JUMP) {
                    Some(needed) => needed,
                    None if !self.is_fixed(door) => self.function.predecessors[door].clone(),
                    None => {
                        cramped.insert(door);
                        self.clearance(door, SHORT_JUMP).ok_or(door)?
                    }
                };
                self.moved.extend(needed);
                if self.moved.len() >= MAX_MOVED {
                    return Err(door);
                }
            }
            if self.moved.len() == count {
                return Ok(cramped);
            }
        }
    }

    /// Finds the islands. Where there is none it moves more code to make one, and fails.
    fn place(&mut self, cramped: &Nodes) -> Result<BTreeMap<Node, Option<u64>>, Node> {
        let function = self.function;
        let mut doors: BTreeMap<_, _> =
            self.moved.iter().filter(|&&it| self.is_door(it)).map(|&it| (it, None)).collect();
        let door_bytes = |&door: &Node| {
            let start = function.code[door].ip();
            start..start + if cramped.contains(&door) { SHORT_JUMP } else { JUMP }
        };
        let mut used: BTreeSet<u64> = doors.keys().flat_map(door_bytes).collect();
        for &door in cramped {
            let near = door.saturating_sub(ISLAND_SEARCH)..(door + ISLAND_SEARCH).min(function.code.len());
            let near: Vec<Node> = near.filter(|&node| self.page(node) == self.page(door)).collect();
            let dead = near.iter().filter(|&&node| self.moved.contains(&node) || function.is_padding(node));
            let bytes = dead.flat_map(|&node| function.code[node].ip()..function.code[node].next_ip());
            let free: BTreeSet<u64> = bytes.filter(|at| !used.contains(at) && at / PAGE == self.page(door)).collect();
            let reaches = |at: u64| i8::try_from(at.wrapping_sub(function.code[door].ip() + SHORT_JUMP) as i64).is_ok();
            let Some(&island) = free.iter().find(|&&at| reaches(at) && (at..at + JUMP).all(|it| free.contains(&it)))
            else {
                let is_candidate =
                    |node: Node| !self.moved.contains(&node) && !function.is_padding(node) && self.is_movable(node);
                let runs = near.iter().filter(|&&node| is_candidate(node) && reaches(function.code[node].ip() + JUMP));
                let runs = runs.filter_map(|&node| Some([vec![node], self.clearance(node, 2 * JUMP)?].concat()));
                self.moved.extend(runs.min_by_key(Vec::len).unwrap_or_default());
                return Err(door);
            };
            used.extend(island..island + JUMP);
            doors.insert(door, Some(island));
        }
        Ok(doors)
    }
}
