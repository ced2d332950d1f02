//! What the registers are known to point to, and how an instruction changes that.

use iced_x86::{Instruction, Mnemonic, OpKind, Register};
use racewatch_model::{FileAddr, Reg};

use super::effects::{Effects, Operand};
use crate::Image;
use crate::calls::Call;
use crate::elf::any_contains;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Value {
    Unknown,
    /// Into the stack or thread-local storage.
    Private,
    Exactly(FileAddr),
    /// A varying distance from this address.
    Within(FileAddr),
}

impl Value {
    /// The value where two paths meet. It only ever gets vaguer, which ends the iteration over loops.
    fn join(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Exactly(first) | Self::Within(first), Self::Exactly(_) | Self::Within(_)) => Self::Within(first),
            _ => Self::Unknown,
        }
    }

    fn plus_constant(self, constant: u64) -> Self {
        match self {
            Self::Exactly(address) => Self::Exactly(FileAddr(address.0.wrapping_add(constant))),
            other => other,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Private, _) | (_, Self::Private) => Self::Private,
            (Self::Exactly(array) | Self::Within(array), _) | (_, Self::Exactly(array) | Self::Within(array)) => {
                Self::Within(array)
            }
            _ => Self::Unknown,
        }
    }

    /// A number in an instruction is an address only in an image that cannot move.
    fn of_number(image: &Image, number: u64) -> Self {
        let address = FileAddr(number);
        if image.is_fixed() && image.span().contains(&address) { Self::Exactly(address) } else { Self::Unknown }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct State {
    registers: [Value; 16],
    locks: u8,
}

impl State {
    pub fn at_start(go: bool, frame_pointer: bool) -> Self {
        let mut state = Self { registers: [Value::Unknown; 16], locks: 0 };
        // Go keeps the running goroutine's descriptor in r14.
        for (reg, private) in [(Reg::RSP, true), (Reg::RBP, frame_pointer), (Reg::R14, go)] {
            if private {
                state.registers[usize::from(reg.0)] = Value::Private;
            }
        }
        state
    }

    pub fn holds_lock(&self) -> bool {
        self.locks > 0
    }

    pub fn join(&self, other: &Self) -> Self {
        Self {
            registers: std::array::from_fn(|number| self.registers[number].join(other.registers[number])),
            locks: self.locks.min(other.locks),
        }
    }

    fn get(&self, register: Register) -> Value {
        number(register).map_or(Value::Unknown, |number| self.registers[number])
    }

    pub fn address(&self, image: &Image, operand: &Operand) -> Value {
        if operand.thread_local {
            return Value::Private;
        }
        if operand.base == Register::None && !operand.is_indexed() {
            return Value::Exactly(FileAddr(operand.displacement));
        }
        let base = self.get(operand.base).plus_constant(operand.displacement);
        let sum = match (operand.is_indexed(), operand.scale) {
            (false, _) => base,
            (true, 1) => base.plus(self.get(operand.index).plus_constant(operand.displacement)),
            (true, _) => base.plus(Value::Unknown),
        };
        if sum == Value::Unknown { sum.plus(Value::of_number(image, operand.displacement)) } else { sum }
    }

    pub fn step(&mut self, image: &Image, effects: &Effects) {
        let instruction = &effects.instruction;
        let result = number(instruction.op0_register()).and_then(|to| Some((to, self.result(image, instruction)?)));
        for number in effects.outputs.iter().take_while(|&number| number < 16) {
            self.registers[number] = Value::Unknown;
        }
        if let Some((to, value)) = result {
            self.registers[to] = value;
        }
        self.registers[usize::from(Reg::RSP.0)] = Value::Private;
        match effects.call {
            Some(Call::Lock { .. }) => self.locks = self.locks.saturating_add(1),
            Some(Call::Unlock) => self.locks = self.locks.saturating_sub(1),
            Some(Call::ThreadPointer) => self.registers[usize::from(Reg::RAX.0)] = Value::Private,
            _ => {}
        }
    }

    /// The new value of the first operand, for the instructions that compilers form pointers with.
    fn result(&self, image: &Image, instruction: &Instruction) -> Option<Value> {
        let old = || self.get(instruction.op0_register());
        let constant = || instruction.try_immediate(1).ok();
        let source = || self.source(image, instruction);
        Some(match instruction.mnemonic() {
            Mnemonic::Mov => source(),
            Mnemonic::Lea => self.address(image, &Operand::of(instruction)),
            Mnemonic::Add => match constant() {
                Some(constant) if old() != Value::Unknown => old().plus_constant(constant),
                _ => old().plus(source()),
            },
            Mnemonic::Sub => match constant() {
                Some(constant) => old().plus_constant(constant.wrapping_neg()),
                None if source() == Value::Unknown => old().plus(Value::Unknown),
                None => Value::Unknown,
            },
            Mnemonic::Inc | Mnemonic::Dec => old().plus(Value::Unknown),
            // Rounding down to an alignment.
            Mnemonic::And if constant().is_some_and(|mask| (mask as i64) < 0) => old().plus(Value::Unknown),
            _ => return None,
        })
    }

    fn source(&self, image: &Image, instruction: &Instruction) -> Value {
        match instruction.op1_kind() {
            OpKind::Register => self.get(instruction.op1_register()),
            OpKind::Memory if instruction.is_ip_rel_memory_operand() => {
                let slot = FileAddr(instruction.ip_rel_memory_address());
                let target = (!any_contains(image.data_ranges(), slot)).then(|| image.slot_target(slot));
                target.flatten().map_or(Value::Unknown, Value::Exactly)
            }
            OpKind::Memory => match Operand::of(instruction) {
                // The first word of the thread's block points to the block itself.
                Operand { thread_local: true, base: Register::None, displacement: 0, .. } => Value::Private,
                _ => Value::Unknown,
            },
            _ => instruction.try_immediate(1).map_or(Value::Unknown, |number| Value::of_number(image, number)),
        }
    }
}

/// Only a write to 32 or 64 bits replaces a register's whole value.
fn number(register: Register) -> Option<usize> {
    (register.is_gpr64() || register.is_gpr32()).then(|| register.number()).filter(|&number| number < 16)
}
