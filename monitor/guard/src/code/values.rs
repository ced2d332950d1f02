//! The value of each register as a sum of unknowns, which tells when two instructions touch the same address.

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpKind, Register};
use racewatch_model::Reg;
use smallvec::SmallVec;

use super::{Function, Node};

const MAX_TERMS: usize = 3;
const MAX_PASSES: usize = 12;
const MAX_INSTRUCTIONS: usize = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unknown {
    /// The module's load bias.
    Bias,
    /// A register at the function's entry.
    Argument(u8),
    /// A register after the last run of an instruction.
    Made(u32, u8),
    /// A register where paths meet.
    Merged(u32, u8),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sum {
    /// Sorted, each with its factor.
    pub terms: SmallVec<(Unknown, i32), 2>,
    pub constant: i64,
}

pub type State = [Sum; 16];

impl Sum {
    pub fn of(unknown: Unknown) -> Self {
        Self { terms: [(unknown, 1)].into_iter().collect(), constant: 0 }
    }

    pub fn constant(constant: i64) -> Self {
        Self { terms: SmallVec::new(), constant }
    }

    pub fn plus(mut self, other: &Self, factor: i32) -> Option<Self> {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(factor.into()));
        for &(unknown, times) in &other.terms {
            let times = times.checked_mul(factor)?;
            match self.terms.binary_search_by_key(&unknown, |term| term.0) {
                Ok(at) => self.terms[at].1 = self.terms[at].1.checked_add(times)?,
                Err(at) => self.terms.insert(at, (unknown, times)),
            }
        }
        self.terms.retain(|term| term.1 != 0);
        (self.terms.len() <= MAX_TERMS).then_some(self)
    }

    /// Whether it is the same in every call.
    pub fn is_global(&self) -> bool {
        self.terms.iter().all(|term| term.0 == Unknown::Bias)
    }

    /// A callee's sum in the terms of its caller, whose registers at the call are `caller`.
    pub fn for_caller(&self, caller: &State) -> Option<Self> {
        self.terms.iter().try_fold(Self::constant(self.constant), |sum, &(unknown, factor)| match unknown {
            Unknown::Bias => sum.plus(&Self::of(unknown), factor),
            Unknown::Argument(reg) if reg != Reg::RSP.0 => sum.plus(&caller[usize::from(reg)], factor),
            _ => None,
        })
    }
}

fn value(state: &State, register: Register) -> Option<&Sum> {
    register.is_gpr64().then(|| &state[register.number()])
}

/// The address in an instruction's memory operand.
pub fn address(instruction: &Instruction, state: &State) -> Option<Sum> {
    let has_operand = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    if !has_operand || matches!(instruction.segment_prefix(), Register::FS | Register::GS) {
        return None;
    }
    let displacement = Sum::constant(instruction.memory_displacement64() as i64);
    if instruction.is_ip_rel_memory_operand() {
        return displacement.plus(&Sum::of(Unknown::Bias), 1);
    }
    let parts = [(instruction.memory_base(), 1), (instruction.memory_index(), instruction.memory_index_scale() as i32)];
    let mut parts = parts.into_iter().filter(|part| part.0 != Register::None);
    parts.try_fold(displacement, |sum, (register, factor)| sum.plus(value(state, register)?, factor))
}

/// What an instruction leaves in its first operand, if that is a sum.
fn result(instruction: &Instruction, state: &State) -> Option<Sum> {
    let target = (instruction.op0_kind() == OpKind::Register).then(|| instruction.op0_register())?;
    let immediate = || instruction.try_immediate(1).ok().map(|value| value as i64);
    let source = || immediate().map(Sum::constant).or_else(|| value(state, instruction.op1_register()).cloned());
    match instruction.mnemonic() {
        Mnemonic::Mov if target.is_gpr32() => immediate().map(Sum::constant),
        _ if !target.is_gpr64() => None,
        Mnemonic::Mov => source(),
        Mnemonic::Lea => address(instruction, state),
        Mnemonic::Add => value(state, target)?.clone().plus(&source()?, 1),
        Mnemonic::Sub => value(state, target)?.clone().plus(&source()?, -1),
        Mnemonic::Shl => Sum::default().plus(value(state, target)?, 1 << immediate().filter(|&bits| bits < 31)?),
        _ => None,
    }
}

fn step(function: &Function, node: Node, before: &State, info: &mut InstructionInfoFactory) -> State {
    let instruction = &function.code[node];
    let mut after = before.clone();
    let mut forget = |reg: usize| after[reg] = Sum::of(Unknown::Made(node as u32, reg as u8));
    if function.is_call(node) || instruction.mnemonic() == Mnemonic::Syscall {
        (0..16).map(Reg).filter(|reg| !Reg::PRESERVED.contains(reg)).for_each(|reg| forget(reg.0.into()));
    }
    let written = info.info(instruction).used_registers().iter().filter(|used| racewatch_code::is_write(used.access()));
    written.map(|used| used.register().full_register()).filter(|it| it.is_gpr64()).for_each(|it| forget(it.number()));
    if let Some(sum) = result(instruction, before) {
        after[instruction.op0_register().full_register().number()] = sum;
    }
    after
}

fn reverse_postorder(function: &Function) -> Vec<Node> {
    let (mut order, mut seen) = (Vec::new(), vec![false; function.code.len()]);
    let mut path = vec![(function.entry, function.successors[function.entry].iter())];
    seen[function.entry] = true;
    while let Some((node, rest)) = path.last_mut() {
        if let Some(&next) = rest.find(|&&next| !seen[next]) {
            seen[next] = true;
            path.push((next, function.successors[next].iter()));
        } else {
            order.push(*node);
            path.pop();
        }
    }
    order.reverse();
    order
}

/// The registers before each instruction. Empty if the function is too large or too tangled.
pub(super) fn analyse(function: &Function) -> Vec<Option<State>> {
    if function.code.len() > MAX_INSTRUCTIONS {
        return Vec::new();
    }
    let arguments: State = std::array::from_fn(|reg| Sum::of(Unknown::Argument(reg as u8)));
    let (order, mut info) = (reverse_postorder(function), InstructionInfoFactory::new());
    let mut before: Vec<Option<State>> = vec![None; function.code.len()];
    let mut after = before.clone();
    for _ in 0..MAX_PASSES {
        let mut changed = false;
        for &node in &order {
            let arriving = function.predecessors[node].iter().filter_map(|&from| after[from].as_ref());
            let mut arriving = (node == function.entry).then_some(&arguments).into_iter().chain(arriving);
            let Some(mut state) = arriving.next().cloned() else { continue };
            for other in arriving {
                for reg in 0..16 {
                    if state[reg] != other[reg] {
                        state[reg] = Sum::of(Unknown::Merged(node as u32, reg as u8));
                    }
                }
            }
            if before[node].as_ref() != Some(&state) {
                after[node] = Some(step(function, node, &state, &mut info));
                (before[node], changed) = (Some(state), true);
            }
        }
        if !changed {
            return before;
        }
    }
    Vec::new()
}
