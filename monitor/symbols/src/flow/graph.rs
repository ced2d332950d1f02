//! A function's control flow, and which instruction wrote a register or stack slot last.

use std::collections::HashSet;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use racewatch_code::is_write;
use racewatch_model::Reg;

use crate::limits::Fuel;

/// Where the stack is taken to be once a function aligns it: far from every slot at a known distance from the entry.
const REALIGNED: i64 = -(1 << 40);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Place {
    Register(u8),
    /// Eight bytes, at this distance from the canonical frame address.
    Slot(i64),
}

/// The stack and frame pointers, as distances from the canonical frame address.
#[derive(Clone, Copy, Default)]
struct Stack {
    rsp: Option<i64>,
    rbp: Option<i64>,
}

pub(super) struct Graph {
    /// In address order.
    pub code: Vec<Instruction>,
    pub entry: usize,
    predecessors: Vec<Vec<usize>>,
    /// One bit for each register that the instruction writes.
    writes: Vec<u16>,
    /// Before each instruction; `None` where the entry does not lead.
    stacks: Vec<Option<Stack>>,
}

/// The instructions whose write may be the last one before some point.
#[derive(Default)]
pub(super) struct Writers {
    pub instructions: Vec<usize>,
    /// On some path, nothing wrote since the function was entered.
    pub entry: bool,
}

pub(super) fn general(register: Register) -> Option<Reg> {
    let is_low_part = register.is_gpr() && !(Register::AH..=Register::BH).contains(&register);
    is_low_part.then(|| Reg(register.full_register().number() as u8))
}

pub(super) fn immediate(instruction: &Instruction, operand: u32) -> Option<i64> {
    (operand < instruction.op_count()).then(|| instruction.try_immediate(operand).ok())?.map(|value| {
        if instruction.op_kind(operand) == OpKind::Immediate32 { i64::from(value as i32) } else { value.cast_signed() }
    })
}

/// By how much an instruction moves a whole register, if it only adds a constant to it.
pub(super) fn step(instruction: &Instruction) -> Option<i64> {
    let register = Some(instruction.op0_register()).filter(|register| register.is_gpr64())?;
    match instruction.mnemonic() {
        Mnemonic::Add => immediate(instruction, 1),
        Mnemonic::Sub => immediate(instruction, 1).map(i64::wrapping_neg),
        Mnemonic::Inc => Some(1),
        Mnemonic::Dec => Some(-1),
        Mnemonic::Lea if instruction.memory_base() == register && instruction.memory_index() == Register::None => {
            Some(instruction.memory_displacement64().cast_signed())
        }
        _ => None,
    }
}

impl Graph {
    pub fn new(mut code: Vec<Instruction>, entry: u64, is_go: bool) -> Option<Self> {
        code.sort_by_key(Instruction::ip);
        code.dedup_by_key(|instruction| instruction.ip());
        let mut factory = InstructionInfoFactory::new();
        let writes = code.iter().map(|instruction| written(instruction, &mut factory, is_go)).collect();
        let (predecessors, stacks) = (vec![Vec::new(); code.len()], vec![None; code.len()]);
        let mut graph = Self { code, entry: 0, predecessors, writes, stacks };
        graph.entry = graph.index(entry)?;
        graph.connect();
        Some(graph)
    }

    /// The instruction that holds `address`.
    pub fn index(&self, address: u64) -> Option<usize> {
        let index = self.code.partition_point(|instruction| instruction.ip() <= address).checked_sub(1)?;
        (address < self.code[index].next_ip()).then_some(index)
    }

    fn successors(&self, index: usize) -> impl Iterator<Item = usize> + use<> {
        let instruction = &self.code[index];
        let (goes_on, jumps) = match instruction.flow_control() {
            FlowControl::UnconditionalBranch => (false, true),
            FlowControl::ConditionalBranch => (true, true),
            FlowControl::Next | FlowControl::Call | FlowControl::IndirectCall | FlowControl::XbeginXabortXend => {
                (true, false)
            }
            _ => (false, false),
        };
        let targets = [goes_on.then(|| instruction.next_ip()), jumps.then(|| instruction.near_branch_target())];
        // A jump to the entry is a call: recursion in tail position, or Go's restart after it grew the stack.
        targets.map(|target| self.index(target?).filter(|next| *next != self.entry)).into_iter().flatten()
    }

    /// Follows the branches from the entry. Jump tables are not read: code that nothing leads to is taken to be a
    /// case of the nearest indirect jump.
    fn connect(&mut self) {
        self.flood(self.entry, Stack { rsp: Some(-8), rbp: None });
        let is_switch = |graph: &Self, index: usize| {
            let is_tail_call = graph.stacks[index].is_none_or(|stack| stack.rsp == Some(-8))
                && index.checked_sub(1).is_some_and(|before| graph.writes_to(before, Place::Register(Reg::RSP.0)));
            graph.code[index].flow_control() == FlowControl::IndirectBranch
                && graph.stacks[index].is_some()
                && !is_tail_call
        };
        let mut switch = (0..self.code.len()).find(|index| is_switch(self, *index));
        for index in 0..self.code.len() {
            let is_padding = matches!(self.code[index].mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            if let Some(switch) = switch.filter(|_| self.stacks[index].is_none() && !is_padding) {
                self.predecessors[index].push(switch);
                self.flood(index, self.stacks[switch].unwrap_or_default());
            }
            if is_switch(self, index) {
                switch = Some(index);
            }
        }
    }

    fn flood(&mut self, start: usize, stack: Stack) {
        self.stacks[start] = Some(stack);
        let mut pending = vec![start];
        while let Some(index) = pending.pop() {
            let after = self.stack_after(index);
            for next in self.successors(index) {
                self.predecessors[next].push(index);
                if self.stacks[next].is_none() {
                    self.stacks[next] = Some(after);
                    pending.push(next);
                }
            }
        }
    }

    fn stack_after(&self, index: usize) -> Stack {
        let instruction = &self.code[index];
        let after = |reg: Reg| {
            let before = self.stack_offset(reg, index);
            if !self.writes_to(index, Place::Register(reg.0)) {
                return before;
            }
            let is_whole_target =
                instruction.op0_register().is_gpr64() && general(instruction.op0_register()) == Some(reg);
            match instruction.mnemonic() {
                Mnemonic::Push | Mnemonic::Pop if !is_whole_target || instruction.mnemonic() == Mnemonic::Push => {
                    before?.checked_add(instruction.stack_pointer_increment().into())
                }
                _ if !is_whole_target => None,
                Mnemonic::Mov => self.stack_offset(general(instruction.op1_register())?, index),
                Mnemonic::Lea => self.slot(index),
                Mnemonic::And if reg == Reg::RSP => Some(REALIGNED),
                _ => before?.checked_add(step(instruction).filter(|_| reg == Reg::RSP)?),
            }
        };
        Stack { rsp: after(Reg::RSP), rbp: after(Reg::RBP) }
    }

    /// How far from the canonical frame address `reg` points before an instruction, if it is the stack or frame pointer.
    pub fn stack_offset(&self, reg: Reg, index: usize) -> Option<i64> {
        match reg {
            Reg::RSP => self.stacks[index]?.rsp,
            Reg::RBP => self.stacks[index]?.rbp,
            _ => None,
        }
    }

    /// The stack slot that an instruction's memory operand names.
    fn slot(&self, index: usize) -> Option<i64> {
        let instruction = Some(&self.code[index]).filter(|instruction| instruction.memory_index() == Register::None)?;
        let base = self.stack_offset(general(instruction.memory_base())?, index)?;
        base.checked_add(instruction.memory_displacement64().cast_signed())
    }

    /// The stack bytes that an instruction may write: where they start, and how many.
    pub fn stored(&self, index: usize) -> Option<(i64, i64)> {
        let instruction = &self.code[index];
        match instruction.mnemonic() {
            Mnemonic::Push => Some((self.stack_offset(Reg::RSP, index)?.checked_sub(8)?, 8)),
            Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Call | Mnemonic::Nop => None,
            _ if instruction.op0_kind() == OpKind::Memory => {
                Some((self.slot(index)?, instruction.memory_size().size() as i64))
            }
            _ => None,
        }
    }

    fn writes_to(&self, index: usize, place: Place) -> bool {
        match place {
            Place::Register(number) => self.writes[index] & 1 << number != 0,
            Place::Slot(slot) => self
                .stored(index)
                .is_some_and(|(start, size)| start < slot.saturating_add(8) && slot < start.saturating_add(size)),
        }
    }

    /// `index`, and the instructions that must have run just before it with the same value in `place`.
    pub fn straight_run(&self, place: Place, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), move |index| match self.predecessors[*index][..] {
            [only] if !self.writes_to(only, place) => Some(only),
            _ => None,
        })
    }

    /// The last writers of `place` before `index`, looking past those in `ignored`.
    pub fn writers(&self, place: Place, index: usize, ignored: &[usize], fuel: &Fuel) -> Option<Writers> {
        let mut writers = Writers::default();
        let (mut pending, mut seen) = (vec![index], HashSet::new());
        while let Some(index) = pending.pop() {
            fuel.burn(1 + self.predecessors[index].len() + ignored.len())?;
            writers.entry |= index == self.entry;
            for &before in self.predecessors[index].iter().filter(|before| seen.insert(**before)) {
                let writes = self.writes_to(before, place) && !ignored.contains(&before);
                if writes { &mut writers.instructions } else { &mut pending }.push(before);
            }
        }
        writers.instructions.sort_unstable();
        Some(writers)
    }
}

fn written(instruction: &Instruction, factory: &mut InstructionInfoFactory, is_go: bool) -> u16 {
    let bits = |regs: &[Reg]| regs.iter().fold(0_u16, |bits, reg| bits | 1 << reg.0);
    if instruction.mnemonic() == Mnemonic::Call {
        // Code reads another scratch register after a call only if the compiler knows that the callee leaves it alone.
        return if is_go { !bits(&[Reg::RSP, Reg::RBP]) } else { bits(&[Reg::RAX, Reg::RDX]) };
    }
    // Go pads with `xchg ax, ax` and its kin.
    if instruction.mnemonic() == Mnemonic::Xchg && instruction.op0_register() == instruction.op1_register() {
        return 0;
    }
    let used = factory.info(instruction).used_registers().iter().filter(|used| is_write(used.access()));
    used.filter_map(|used| general(used.register().full_register())).fold(0, |all, reg| all | bits(&[reg]))
}
