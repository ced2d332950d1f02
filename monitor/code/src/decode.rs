//! Instructions. Their `ip` is a file address.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, OpAccess};
use racewatch_model::FileAddr;

use crate::Image;

/// Only this much of one function is decoded.
pub(crate) const MAX_FUNCTION_BYTES: usize = 1 << 20;

/// The longest PLT entry, up to the end of its jump.
const STUB_BYTES: usize = 16;

fn decoder(bytes: &[u8], at: FileAddr) -> Decoder<'_> {
    Decoder::with_ip(64, bytes, at.0, DecoderOptions::NONE)
}

pub fn is_write(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

/// An `xchg` with memory is locked even with no prefix.
pub fn is_locked(instruction: &Instruction) -> bool {
    instruction.has_lock_prefix() || instruction.mnemonic() == Mnemonic::Xchg
}

impl Image {
    /// Decodes from the start of `function` to its end. Bytes that are no instruction give invalid ones.
    pub fn instructions(&self, function: Range<FileAddr>) -> Vec<Instruction> {
        let len = (function.end.0.saturating_sub(function.start.0) as usize).min(MAX_FUNCTION_BYTES);
        let bytes = self.read(function.start, len).unwrap_or_default();
        let mut instructions = Vec::with_capacity(bytes.len() / 4);
        instructions.extend(decoder(&bytes, function.start));
        instructions
    }

    /// The instruction that ends at `end`, which is where a data watchpoint traps and where a call returns.
    /// x86 cannot be decoded backwards, so this goes forward from the function's start.
    pub fn instruction_before(&self, end: FileAddr) -> Option<Instruction> {
        let start = self.function_at(FileAddr(end.0.checked_sub(1)?))?.start;
        let bytes = self.read(start, (end.0.checked_sub(start.0)? as usize).min(MAX_FUNCTION_BYTES))?;
        decoder(&bytes, start).into_iter().last().filter(|last| !last.is_invalid() && last.next_ip() == end.0)
    }

    /// The call whose last byte is at `at`, which is how a stack gives each caller.
    pub fn call_at(&self, at: FileAddr) -> Option<Instruction> {
        self.instruction_before(FileAddr(at.0.checked_add(1)?))
    }

    /// The GOT slot that the PLT stub at `at` jumps through.
    pub(crate) fn stub_slot(&self, at: FileAddr) -> Option<FileAddr> {
        let bytes = self.is_stub(at).then(|| self.read(at, STUB_BYTES))??;
        // mold loads the slot's number into a register first.
        let is_prelude =
            |instruction: &Instruction| matches!(instruction.mnemonic(), Mnemonic::Endbr64 | Mnemonic::Mov);
        let jump = decoder(&bytes, at).into_iter().find(|instruction| !is_prelude(instruction))?;
        (jump.is_jmp_near_indirect() && jump.is_ip_rel_memory_operand()).then(|| FileAddr(jump.ip_rel_memory_address()))
    }

    /// The name of what a call or a jump leads to, directly or through the PLT or the GOT.
    pub fn branch_name(&self, branch: &Instruction) -> Option<&str> {
        match Destination::of(branch)? {
            Destination::Direct(target) => self.callee_name(target),
            Destination::Slot(slot) => self.slot_name(slot),
        }
    }

    /// Where in this image a call or a jump leads. The PLT and the GOT are followed to this image's own
    /// definition, which another module can override; an import gives `None`.
    pub fn branch_target(&self, branch: &Instruction) -> Option<FileAddr> {
        match Destination::of(branch)? {
            Destination::Direct(target) if self.is_stub(target) => self.slot_target(self.stub_slot(target)?),
            Destination::Direct(target) => Some(target),
            Destination::Slot(slot) => self.slot_target(slot),
        }
    }
}

/// What a branch instruction itself says about where it goes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Destination {
    Direct(FileAddr),
    Slot(FileAddr),
}

impl Destination {
    pub fn of(branch: &Instruction) -> Option<Self> {
        if branch.is_call_near() || branch.is_jmp_short_or_near() || branch.is_jcc_short_or_near() {
            return Some(Self::Direct(FileAddr(branch.near_branch_target())));
        }
        let indirect = branch.is_call_near_indirect() || branch.is_jmp_near_indirect();
        (indirect && branch.is_ip_rel_memory_operand()).then(|| Self::Slot(FileAddr(branch.ip_rel_memory_address())))
    }
}
