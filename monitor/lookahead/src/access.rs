//! Reads off an instruction which memory it accesses, and how.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register,
};
use racewatch_code::calls::{self, Call, Span};
use racewatch_code::is_locked;
use racewatch_model::report::Action;
use racewatch_model::{Access, FileAddr, Form, Length, ModuleId, Operand, Reg, Sighting, Site, Source, Stored};
use smallvec::SmallVec;

use crate::Module;

/// How far before a store its load is looked for, in instructions.
const SOURCE_REACH: usize = 12;

pub type Accesses = SmallVec<Access, 2>;

/// The 64-bit register that a general-purpose register is part of.
pub(crate) fn general(register: Register) -> Option<Reg> {
    register.is_gpr().then(|| Reg(register.full_register().number() as u8))
}

pub(crate) fn is_high_byte(register: Register) -> bool {
    matches!(register, Register::AH | Register::CH | Register::DH | Register::BH)
}

/// The explicit memory operand. None for gathered addresses and those in `gs`, which the registers do not give.
pub(crate) fn operand(instruction: &Instruction) -> Option<Operand> {
    let relocated = instruction.is_ip_rel_memory_operand();
    let part = |register: Register| match register {
        Register::None | Register::RIP => Some(None),
        _ => register.is_gpr64().then(|| general(register)),
    };
    (instruction.memory_segment() != Register::GS).then_some(Operand {
        base: part(instruction.memory_base())?,
        index: part(instruction.memory_index())?,
        scale: instruction.memory_index_scale() as u8,
        displacement: instruction.memory_displacement64(),
        relocated,
        thread_local: instruction.memory_segment() == Register::FS,
        length: Length::Bytes(instruction.memory_size().size() as u32),
    })
}

/// Compilers prefer a locked instruction that changes nothing on the stack to `mfence`.
pub(crate) fn is_full_fence(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Mfence
        || instruction.has_lock_prefix()
            && instruction.memory_base() == Register::RSP
            && instruction.try_immediate(1).is_ok_and(|operand| operand == 0)
}

fn site_of(module: ModuleId, instruction: &Instruction) -> Site {
    Site { module, address: FileAddr(instruction.ip()) }
}

/// The access of an instruction with an explicit memory operand. None if it may not take place, as under a mask.
pub(crate) fn explicit(
    module: ModuleId,
    instruction: &Instruction,
    info: &mut InstructionInfoFactory,
) -> Option<Access> {
    let position = instruction.op_kinds().position(|kind| kind == OpKind::Memory)?;
    let (action, form) = match info.info(instruction).op_access(position as u32) {
        _ if instruction.op_mask() != Register::None => return None,
        _ if is_locked(instruction) => (Action::Write, Form::Atomic),
        OpAccess::Read => (Action::Read, Form::Plain),
        OpAccess::Write => (Action::Write, Form::Plain),
        OpAccess::ReadWrite => (Action::Write, Form::Update),
        _ => return None,
    };
    let operand = operand(instruction).filter(|operand| operand.length != Length::Bytes(0))?;
    let is_move = instruction.mnemonic() == Mnemonic::Mov && action == Action::Write;
    let stored = is_move.then(|| match instruction.op1_register() {
        Register::None => instruction.try_immediate(1).ok().map(Stored::Constant),
        source => general(source).filter(|_| !is_high_byte(source)).map(Stored::Register),
    });
    let next = (instruction.flow_control() == FlowControl::Next).then_some(FileAddr(instruction.next_ip()));
    Some(Access { site: site_of(module, instruction), action, operand, form, stored: stored.flatten(), next })
}

fn bulk(site: Site, action: Action, pointer: Reg, length: Length, next: Option<FileAddr>) -> Access {
    let operand = Operand::at(Some(pointer), 0, length);
    Access { site, action, operand, form: Form::Bulk, stored: None, next }
}

/// The accesses of `rep movs` and `rep stos`. The count stands for the length, which is at least that.
pub(crate) fn string(module: ModuleId, instruction: &Instruction) -> Accesses {
    let (site, next) = (site_of(module, instruction), Some(FileAddr(instruction.next_ip())));
    let side = |action, pointer| bulk(site, action, pointer, Length::In(Reg::RCX), next);
    let writes = instruction.has_rep_prefix() && instruction.op0_kind() == OpKind::MemoryESRDI;
    let reads = writes && instruction.op1_kind() == OpKind::MemorySegRSI;
    let sides = [(writes, side(Action::Write, Reg::RDI)), (reads, side(Action::Read, Reg::RSI))];
    sides.into_iter().filter_map(|(present, access)| present.then_some(access)).collect()
}

/// The accesses that a call to `memcpy` or its kin is sure to make, as if the call instruction made them.
pub(crate) fn of_call(module: ModuleId, instruction: &Instruction, call: Call) -> Accesses {
    let Call::Copy { writes, reads } = call else { return Accesses::new() };
    let returns = matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall);
    let next = returns.then_some(FileAddr(instruction.next_ip()));
    let side = |action, span: Span| {
        let length = span.length.map_or(Length::FirstByte { unless_zero: span.limit }, Length::In);
        bulk(site_of(module, instruction), action, span.pointer, length, next)
    };
    writes.map(|span| side(Action::Write, span)).into_iter().chain(reads.map(|span| side(Action::Read, span))).collect()
}

pub(crate) fn instruction_at(module: &Module, at: FileAddr) -> Instruction {
    Decoder::with_ip(64, &module.image.read(at, 15).unwrap_or_default(), at.0, DecoderOptions::NONE).decode()
}

/// The name of the function that the instruction at `at` calls or jumps to.
pub fn callee_at(module: &Module, at: FileAddr) -> Option<&str> {
    module.image.branch_name(&instruction_at(module, at))
}

/// Whether the instruction at `at` computes with its memory operand, and does not merely load or store it.
pub fn is_operand_of_arithmetic(module: &Module, at: FileAddr) -> bool {
    use Mnemonic::{Add, And, Cmp, Imul, Or, Sub, Test, Xor};
    let instruction = instruction_at(module, at);
    matches!(instruction.mnemonic(), Add | And | Cmp | Imul | Or | Sub | Test | Xor)
}

/// The instructions between the start of its function and `at`.
pub(crate) fn code_before(module: &Module, at: FileAddr) -> Vec<Instruction> {
    module.image.function_at(at).map(|function| module.image.instructions(function.start..at)).unwrap_or_default()
}

pub fn starts_instruction(module: &Module, at: FileAddr) -> bool {
    module.image.function_at(at).is_some_and(|function| function.start == at)
        || module.image.instruction_before(at).is_some()
}

/// The stores to memory other than the stack that come straight before `at`.
pub fn stores_just_before(module: &Module, at: FileAddr) -> Vec<FileAddr> {
    let code = code_before(module, at);
    let straight = code.iter().rev().take_while(|it| it.flow_control() == FlowControl::Next).take(SOURCE_REACH);
    let accesses = straight.filter_map(|it| explicit(module.id, it, &mut InstructionInfoFactory::new()));
    accesses
        .filter(|it| it.writes() && it.operand.base != Some(Reg::RSP) && !it.operand.thread_local)
        .map(|it| it.site.address)
        .collect()
}

/// Thread-local ones are left out: they matter only once a trap has shown that another thread reaches the bytes.
pub fn of(module: &Module, instruction: &Instruction) -> Accesses {
    all_of(module, instruction).into_iter().filter(|access| !access.operand.thread_local).collect()
}

fn all_of(module: &Module, instruction: &Instruction) -> Accesses {
    match module.image.branch_name(instruction).and_then(calls::classify) {
        Some(call) => of_call(module.id, instruction, call),
        None if instruction.is_string_instruction() => string(module.id, instruction),
        None => explicit(module.id, instruction, &mut InstructionInfoFactory::new()).into_iter().collect(),
    }
}

/// The accesses of the instruction at `at`.
pub fn at(module: &Module, at: FileAddr) -> Accesses {
    of(module, &instruction_at(module, at))
}

/// Whether a thread at `load` is sure to go on to `store`, on the same bytes, with nothing between that could wait.
pub(crate) fn leads_straight<'a>(
    code: impl Iterator<Item = &'a Instruction>,
    load: &Access,
    store: &Access,
    info: &mut InstructionInfoFactory,
) -> bool {
    let span = load.site.address.0..store.site.address.0;
    let mut between = code.filter(|instruction| span.contains(&instruction.ip())).peekable();
    let addresses = |reg| [load.operand.base, load.operand.index].contains(&Some(reg));
    let disturbs = |instruction: &Instruction| {
        let mut written = info.info(instruction).used_registers().iter().filter(|used| used.access() != OpAccess::Read);
        instruction.flow_control() != FlowControl::Next
            || is_locked(instruction)
            || written.any(|used| general(used.register()).is_some_and(addresses))
    };
    load.site.module == store.site.module
        && load.operand == store.operand
        && between.peek().is_some_and(|first| first.ip() == span.start)
        && !between.any(disturbs)
}

/// What the code alone says about an access, for one that was found without looking ahead.
pub fn sighting(module: &Module, access: Access) -> Sighting {
    let at = access.site.address;
    let straight_load = || {
        let code = code_before(module, at);
        let (near, mut info) = (&code[code.len().saturating_sub(SOURCE_REACH)..], InstructionInfoFactory::new());
        near.iter().rev().find_map(|instruction| {
            let load = explicit(module.id, instruction, &mut info).filter(|load| !load.writes())?;
            leads_straight(near.iter(), &load, &access, &mut info).then_some(Source { load, straight: true })
        })
    };
    let source = (access.writes() && access.form == Form::Plain).then(straight_load).flatten();
    Sighting { source, in_runtime: module.runs_runtime_at(at), ..Sighting::bare(access, None) }
}

/// The access that made a data watchpoint trap with the thread at `ip`. None if it cannot be told for sure.
///
/// The trap comes after the instruction, but in the middle of a repeated one. A `rep movs` has two accesses;
/// `is_destination` says, if it is known, whether the watched byte is on the side that is written.
pub fn behind_trap(module: &Module, ip: FileAddr, is_destination: Option<bool>) -> Option<Access> {
    let before = module.image.instruction_before(ip).filter(|before| before.flow_control() == FlowControl::Next);
    let done = before.map(|before| all_of(module, &before)).unwrap_or_default();
    let running = Some(at(module, ip)).filter(|accesses| accesses.iter().any(|access| access.operand.is_counted()));
    match (&done[..], running.as_deref().unwrap_or_default()) {
        ([only], []) | ([], [only]) => Some(*only),
        ([write, read], []) | ([], [write, read]) => is_destination.map(|written| if written { *write } else { *read }),
        _ => None,
    }
}
