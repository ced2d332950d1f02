//! Chooses the instructions at which a thread can be delayed: accesses to memory that may be shared, and calls that
//! leave the module or synchronise.

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic};
use racewatch_code::calls::{self, Call};
use racewatch_code::scan;
use racewatch_lookahead::Module;
use racewatch_lookahead::access::{self, Accesses};
use racewatch_model::report::Action;
use racewatch_model::{Access, FileAddr, Form, Length, Operand, Reg, Site};

use super::displace;

const LOADER: &str = "_dl_debug_state";
const EXIT: &str = "_exit";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Op {
    Access,
    Lock {
        shared: bool,
        may_fail: bool,
    },
    Unlock,
    Wait,
    Signal,
    Free,
    Join,
    /// A `go` statement.
    Go,
    /// Any other call out of the module.
    Call,
    /// The dynamic loader has mapped or unmapped something.
    Loader,
    Exit,
}

pub struct Decoded {
    pub instruction: Instruction,
    pub bytes: Vec<u8>,
    pub op: Op,
    /// A call that locks, waits, signals or frees counts as an access to its first argument.
    pub accesses: Accesses,
    pub is_go: bool,
    /// It calls a function for glibc's mutexes, which record their owners.
    pub has_owner: bool,
}

impl Decoded {
    pub(super) fn at(module: &Module, at: FileAddr) -> Self {
        let mut bytes = module.image.read(at, 15).unwrap_or_default();
        let instruction = Decoder::with_ip(64, &bytes, at.0, DecoderOptions::NONE).decode();
        bytes.truncate(instruction.len());
        let starts = module.image.symbol_at(at).filter(|symbol| symbol.range.start == at);
        let op = match starts.map(|symbol| symbol.name) {
            Some(LOADER) => Op::Loader,
            Some(EXIT | "_Exit") => Op::Exit,
            _ => call(module, &instruction).unwrap_or(Op::Access),
        };
        let on_argument = |action, form| {
            let length = Length::Bytes(4);
            let operand = Operand::at(Some(Reg::RDI), 0, length);
            let site = Site { module: module.id, address: at };
            Accesses::from_iter([Access { site, action, operand, form, stored: None, next: None }])
        };
        let accesses = match op {
            Op::Access => access::of(module, &instruction),
            Op::Lock { .. } | Op::Signal => on_argument(Action::Write, Form::Atomic),
            Op::Wait => on_argument(Action::Read, Form::Atomic),
            Op::Free => on_argument(Action::Write, Form::Bulk),
            _ => Accesses::new(),
        };
        let is_mutex = |name: &str| name.contains("mutex_") || name.contains("mtx_");
        let has_owner = module.image.branch_name(&instruction).is_some_and(is_mutex);
        Self { instruction, bytes, op, accesses, is_go: module.image.is_go_code(at), has_owner }
    }

    pub fn is_branch(&self) -> bool {
        matches!(self.instruction.mnemonic(), Mnemonic::Call | Mnemonic::Jmp)
    }
}

fn call(module: &Module, instruction: &Instruction) -> Option<Op> {
    let is_branch = matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Jmp);
    let name = is_branch.then(|| module.image.branch_name(instruction))??;
    Some(match calls::classify(name) {
        _ if matches!(name.trim_start_matches('_'), "pthread_join" | "thrd_join") => Op::Join,
        _ if name == "runtime.newproc" => Op::Go,
        Some(Call::Lock { shared, may_fail }) => Op::Lock { shared, may_fail },
        Some(Call::Unlock) => Op::Unlock,
        Some(Call::Wait) => Op::Wait,
        Some(Call::Signal) => Op::Signal,
        Some(Call::Free) => Op::Free,
        Some(Call::Copy { .. }) => Op::Access,
        Some(Call::Exchange | Call::Spawn { .. }) => Op::Call,
        Some(_) => return None,
        None if name.starts_with("runtime.mapaccess") || name.starts_with("runtime.mapassign") => Op::Call,
        None if name.starts_with("runtime.chan") || name == "runtime.closechan" || name.starts_with("sync.") => {
            Op::Call
        }
        None => module.image.branch_target(instruction).is_none().then_some(Op::Call)?,
    })
}

/// Empty if the function may have data among its code, which a breakpoint would damage.
fn code_of(module: &Module, function: &Range<FileAddr>) -> Vec<Instruction> {
    let code = module.image.instructions(function.clone());
    let is_sound = !code.iter().any(Instruction::is_invalid);
    if is_sound && !module.runs_runtime_at(function.start) { code } else { Vec::new() }
}

pub(super) fn of_module(module: &Module) -> Vec<FileAddr> {
    let mut sites = Vec::new();
    for function in module.image.functions() {
        let code = code_of(module, &function);
        let shared = if code.is_empty() { Vec::new() } else { scan::function(&module.image, function) };
        let is_site = |instruction: &&Instruction| {
            shared.binary_search_by_key(&instruction.ip(), |site| site.address.0).is_ok()
                || call(module, instruction).is_some()
        };
        sites.extend(code.iter().filter(is_site).filter(|it| displace::can_move(it)).map(|it| FileAddr(it.ip())));
    }
    sites.sort_unstable();
    sites.dedup();
    sites
}

/// All accesses of the function around `at`. It is starting a thread, which may be handed its local variables.
pub fn in_spawner(module: &Module, at: FileAddr) -> Vec<FileAddr> {
    let code = module.image.function_at(at).map(|function| code_of(module, &function)).unwrap_or_default();
    let accessing = code.iter().filter(|it| displace::can_move(it) && !access::of(module, it).is_empty());
    accessing.map(|it| FileAddr(it.ip())).collect()
}

pub(super) fn landmarks(module: &Module) -> Vec<FileAddr> {
    let symbols = module.image.find_symbols(|name| name == LOADER || name == EXIT);
    let is_code = |at: &FileAddr| module.image.code_ranges().iter().any(|range| range.contains(at));
    let starts = symbols.iter().map(|symbol| symbol.range.start).filter(is_code);
    starts.filter(|&at| displace::can_move(&Decoded::at(module, at).instruction)).collect()
}
