//! What one instruction reads and writes, worked out once for all passes.

use iced_x86::{FlowControl, Instruction, InstructionInfo, Mnemonic, OpAccess, Register};
use racewatch_model::Reg;

use crate::calls::Call;

/// Bits 0 to 15 are the general registers, and 16 to 31 the first sixteen vector registers.
#[derive(Clone, Copy, Default)]
pub(super) struct RegisterSet(u32);

impl RegisterSet {
    fn all_but(kept: &[Reg]) -> Self {
        Self(kept.iter().fold(u32::MAX, |set, reg| set & !(1 << reg.0)))
    }

    fn insert(&mut self, register: Register) {
        let number = register.full_register().number();
        if register.is_gpr() && number < 16 {
            self.0 |= 1 << number;
        } else if register.is_vector_register() && number < 16 {
            self.0 |= 1 << (16 + number);
        }
    }

    pub fn set(&mut self, number: usize, present: bool) {
        self.0 = (self.0 & !(1 << number)) | (u32::from(present) << number);
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn iter(mut self) -> impl Iterator<Item = usize> + Clone {
        std::iter::from_fn(move || {
            let lowest = (self.0 != 0).then(|| self.0.trailing_zeros() as usize)?;
            self.0 &= self.0 - 1;
            Some(lowest)
        })
    }
}

/// A memory operand. One that is relative to `rip` has no base, and its file address for a displacement.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Operand {
    pub thread_local: bool,
    pub base: Register,
    pub index: Register,
    pub scale: u8,
    pub displacement: u64,
}

impl Operand {
    pub fn of(instruction: &Instruction) -> Self {
        Self {
            thread_local: is_thread_local(instruction.memory_segment()),
            base: if instruction.is_ip_rel_memory_operand() { Register::None } else { instruction.memory_base() },
            index: instruction.memory_index(),
            scale: instruction.memory_index_scale() as u8,
            displacement: instruction.memory_displacement64(),
        }
    }

    pub fn is_indexed(&self) -> bool {
        self.index != Register::None
    }

    pub fn registers(&self) -> RegisterSet {
        let mut set = RegisterSet::default();
        set.insert(self.base);
        set.insert(self.index);
        set
    }
}

fn is_thread_local(segment: Register) -> bool {
    matches!(segment, Register::FS | Register::GS)
}

#[derive(Clone, Copy)]
pub(super) struct Access {
    pub operand: Operand,
    pub kind: OpAccess,
    pub size: u16,
}

pub(super) struct Effects {
    pub instruction: Instruction,
    pub call: Option<Call>,
    /// The registers whose values go into the result; those that only form an address are left out.
    pub inputs: RegisterSet,
    pub outputs: RegisterSet,
    accesses: [Option<Access>; 2],
}

impl Effects {
    pub fn new(instruction: Instruction, info: &InstructionInfo, call: Option<Call>, go: bool) -> Self {
        let (mut inputs, mut outputs) = (RegisterSet::default(), RegisterSet::default());
        if instruction.mnemonic() == Mnemonic::Call {
            outputs = RegisterSet::all_but(if go { &[Reg::RBP, Reg::R14] } else { &Reg::PRESERVED });
        } else if instruction.mnemonic() == Mnemonic::Lea {
            inputs = Operand::of(&instruction).registers();
        }
        for used in info.used_registers().iter().filter(|used| crate::is_write(used.access())) {
            outputs.insert(used.register());
        }
        for operand in 0..instruction.op_count() {
            if !matches!(info.op_access(operand), OpAccess::None | OpAccess::Write) {
                inputs.insert(instruction.op_register(operand));
            }
        }
        let mut accesses = info.used_memory().iter().filter(|used| used.base() != Register::RSP).map(|used| Access {
            operand: Operand {
                thread_local: is_thread_local(used.segment()),
                base: used.base(),
                index: used.index(),
                scale: used.scale() as u8,
                displacement: used.displacement(),
            },
            kind: used.access(),
            size: instruction.memory_size().size() as u16,
        });
        Self { instruction, call, inputs, outputs, accesses: [accesses.next(), accesses.next()] }
    }

    /// The accesses that are not plainly through `rsp`. `leave` has one through `rbp`, of no size.
    pub fn accesses(&self) -> impl Iterator<Item = &Access> {
        self.accesses.iter().flatten().filter(|access| access.size > 0)
    }

    pub fn falls_through(&self) -> bool {
        let flow = self.instruction.flow_control();
        let ends = matches!(
            flow,
            FlowControl::UnconditionalBranch
                | FlowControl::IndirectBranch
                | FlowControl::Return
                | FlowControl::Exception
        );
        !ends && self.call != Some(Call::NoReturn)
    }

    pub fn jump_target(&self) -> Option<u64> {
        let jumps = self.instruction.is_jmp_short_or_near() || self.instruction.is_jcc_short_or_near();
        jumps.then(|| self.instruction.near_branch_target())
    }

    pub fn is_padding(&self) -> bool {
        matches!(self.instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3)
    }
}
