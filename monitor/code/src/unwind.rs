//! One step up a stack: from a frame's registers to its caller's.

use std::sync::{Arc, Mutex, PoisonError};

use gimli::{Encoding, EndianSlice, EvaluationResult, Expression, Format, LittleEndian, Value, X86_64};
use racewatch_model::{Addr, FileAddr, Reg, Registers};
use rustc_hash::FxHashMap;

/// A full cache starts afresh: hot steps come back within microseconds each.
const MAX_CACHED_STEPS: usize = 8192;
const MAX_EXPRESSION_BYTES: usize = 128;
const MAX_EXPRESSION_STEPS: u32 = 256;
/// An `rbp` further than this above `rsp` is not taken for a frame pointer.
const MAX_FRAME_BYTES: u64 = 1 << 20;

type Read<'a> = &'a mut dyn FnMut(Addr) -> Option<u64>;

/// A number computed from a frame's registers and its canonical frame address (CFA).
pub(crate) enum Formula {
    Cfa(i64),
    Register(Reg, i64),
    Expression(Box<[u8]>),
}

/// Where one of the caller's registers is.
pub(crate) enum Rule {
    At(Formula),
    Is(Formula),
}

/// A row of call frame information.
pub(crate) struct Row {
    pub cfa: Formula,
    /// The outermost frame has none.
    pub return_address: Option<Rule>,
    pub saved: Vec<(Reg, Rule)>,
    pub signal: bool,
}

/// How to leave the frame of one instruction.
pub(crate) enum Step {
    Table(Row),
    /// The return address is this many bytes above `rsp`, and only `rbp` may have been saved: Go, and PLT stubs.
    Sized(u32),
    FramePointer,
    Stop,
}

#[derive(Default)]
pub(crate) struct StepCache(Mutex<FxHashMap<FileAddr, Arc<Step>>>);

impl StepCache {
    pub fn get(&self, at: FileAddr, find: impl FnOnce() -> Step) -> Arc<Step> {
        let steps = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(step) = steps().get(&at) {
            return step.clone();
        }
        let step = Arc::new(find());
        let mut steps = steps();
        if steps.len() >= MAX_CACHED_STEPS {
            steps.clear();
        }
        steps.insert(at, step.clone());
        step
    }
}

impl Step {
    pub fn is_signal(&self) -> bool {
        matches!(self, Self::Table(row) if row.signal)
    }

    pub fn apply(&self, regs: &Registers, read: Read) -> Option<Registers> {
        let (rsp, rbp) = (regs[Reg::RSP], regs[Reg::RBP]);
        let caller = match self {
            Self::Table(row) => row.apply(regs, read)?,
            Self::Sized(size) => leave(regs, rsp.checked_add((*size).into())?, read)?,
            Self::FramePointer if rbp % 8 == 0 && rbp.checked_sub(rsp)? < MAX_FRAME_BYTES => {
                leave(regs, rbp.checked_add(8)?, read)?
            }
            Self::FramePointer | Self::Stop => return None,
        };
        // A signal handler may run on a stack of its own, and `vfork` keeps its return address in a register.
        let rose = caller[Reg::RSP] > rsp || (caller[Reg::RSP] == rsp && caller.ip != regs.ip);
        (caller.ip != 0 && (rose || self.is_signal())).then_some(caller)
    }
}

/// Leaves a frame whose return address is at `top`. In a prologue or an epilogue `rbp` does not point just below it,
/// and is then the caller's already.
fn leave(regs: &Registers, top: u64, read: Read) -> Option<Registers> {
    let mut caller = Registers { ip: read(Addr(top))?, ..*regs };
    caller[Reg::RSP] = top.checked_add(8)?;
    if regs[Reg::RBP] == top.wrapping_sub(8) {
        caller[Reg::RBP] = read(Addr(regs[Reg::RBP]))?;
    }
    Some(caller)
}

impl Row {
    fn apply(&self, regs: &Registers, read: Read) -> Option<Registers> {
        let cfa = self.cfa.value(regs, None, read)?;
        let mut caller = Registers { ip: self.return_address.as_ref()?.value(regs, cfa, read)?, ..*regs };
        caller[Reg::RSP] = cfa;
        for (reg, rule) in &self.saved {
            // Compilers keep a rule after the `pop`. Its slot is then below `rsp`, where a copy of the stack does
            // not reach, and the register has the caller's value already.
            if let Some(value) = rule.value(regs, cfa, read) {
                caller[*reg] = value;
            }
        }
        Some(caller)
    }
}

impl Rule {
    fn value(&self, regs: &Registers, cfa: u64, read: Read) -> Option<u64> {
        match self {
            Self::At(formula) => formula.value(regs, Some(cfa), read).and_then(|address| read(Addr(address))),
            Self::Is(formula) => formula.value(regs, Some(cfa), read),
        }
    }
}

impl Formula {
    pub fn expression(code: &[u8]) -> Option<Self> {
        (code.len() <= MAX_EXPRESSION_BYTES).then(|| Self::Expression(code.into()))
    }

    fn value(&self, regs: &Registers, cfa: Option<u64>, read: Read) -> Option<u64> {
        match self {
            Self::Cfa(offset) => Some(cfa?.wrapping_add_signed(*offset)),
            Self::Register(reg, offset) => Some(regs[*reg].wrapping_add_signed(*offset)),
            Self::Expression(code) => evaluate(code, regs, cfa, read),
        }
    }
}

fn evaluate(code: &[u8], regs: &Registers, cfa: Option<u64>, read: Read) -> Option<u64> {
    let encoding = Encoding { address_size: 8, format: Format::Dwarf32, version: 4 };
    let mut evaluation = Expression(EndianSlice::new(code, LittleEndian)).evaluation(encoding);
    evaluation.set_max_iterations(MAX_EXPRESSION_STEPS);
    if let Some(cfa) = cfa {
        evaluation.set_initial_value(cfa);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.ok()? {
            EvaluationResult::Complete => return evaluation.value_result()?.to_u64(u64::MAX).ok(),
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                evaluation.resume_with_memory(Value::Generic(read(Addr(address))? & (u64::MAX >> (64 - 8 * size))))
            }
            EvaluationResult::RequiresRegister { register, .. } => {
                let value = if register == X86_64::RA { regs.ip } else { regs[Reg::from_dwarf(register.0)?] };
                evaluation.resume_with_register(Value::Generic(value))
            }
            _ => return None,
        };
    }
}
