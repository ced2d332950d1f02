//! Decoded code, kept from one run to the next: straight blocks of instructions, and what each call leads to.

use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind};
use racewatch_code::calls::{self, Call, Inspection};
use racewatch_model::{FileAddr, Site};
use rustc_hash::FxHashMap;

use crate::{Module, access};

const BLOCK_BYTES: usize = 192;
const WINDOW_BYTES: u64 = 2048;
/// About 8 MB. Past it the cache starts afresh.
const MAX_INSTRUCTIONS: usize = 120_000;

/// How a call is treated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Callee {
    /// Its code is run.
    Program,
    Known(Call),
    /// It is skipped, and its results are guessed.
    Runtime,
    /// It is skipped and changes no register, as Go's write barrier does.
    Transparent,
}

pub(crate) struct Op {
    pub instruction: Instruction,
    pub uses_memory: bool,
    pub is_fence: bool,
}

/// Instructions up to and including the first that can branch.
pub(crate) struct Block {
    pub ops: Vec<Op>,
    /// What the last instruction calls or jumps to, if its name is one that we know.
    pub known: Option<Call>,
    pub inspection: Option<Inspection>,
    /// The block belongs to a runtime, and is not to be run.
    pub callee: Callee,
}

#[derive(Default)]
pub(crate) struct Decoded {
    blocks: FxHashMap<Site, Rc<Block>>,
    instructions: usize,
    /// The bytes last read. The next block that is needed is usually close by.
    window: Option<(Site, Vec<u8>)>,
}

impl Decoded {
    pub fn contains(&self, site: Site) -> bool {
        self.blocks.contains_key(&site)
    }

    pub fn block(&mut self, module: &Module, at: FileAddr) -> Rc<Block> {
        let site = Site { module: module.id, address: at };
        if let Some(block) = self.blocks.get(&site) {
            return block.clone();
        }
        if self.instructions > MAX_INSTRUCTIONS {
            *self = Self::default();
        }
        let callee = callee(module, at);
        let ops = if callee == Callee::Program { self.decode(module, site) } else { Vec::new() };
        let name = ops.last().and_then(|op| module.image.branch_name(&op.instruction));
        let (known, inspection) = (name.and_then(calls::classify), name.and_then(calls::inspection));
        let known = known
            .or_else(|| ops.last().filter(|op| name.is_none() && is_last_call(module, op)).map(|_| Call::NoReturn));
        self.instructions += ops.len() + 2;
        self.blocks.entry(site).or_insert(Rc::new(Block { ops, known, inspection, callee })).clone()
    }

    fn decode(&mut self, module: &Module, site: Site) -> Vec<Op> {
        let offset_in = |(start, bytes): &(Site, Vec<u8>)| {
            let offset = usize::try_from(site.address.0.checked_sub(start.address.0)?).ok()?;
            (start.module == site.module && offset.saturating_add(BLOCK_BYTES) <= bytes.len()).then_some(offset)
        };
        let offset = self.window.as_ref().and_then(offset_in).unwrap_or_else(|| {
            let is_code = module.image.code_ranges().iter().any(|range| range.contains(&site.address));
            let bytes = is_code.then(|| module.image.read(site.address, WINDOW_BYTES as usize)).flatten();
            self.window = Some((site, bytes.unwrap_or_default()));
            0
        });
        let bytes = self.window.as_ref().map_or(&[][..], |(_, bytes)| &bytes[offset..]);
        let mut ops = Vec::new();
        for instruction in
            Decoder::with_ip(64, &bytes[..bytes.len().min(BLOCK_BYTES)], site.address.0, DecoderOptions::NONE)
        {
            if instruction.is_invalid() {
                break;
            }
            let only_computes = matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop);
            let uses_memory = !only_computes && instruction.op_kinds().any(|kind| kind == OpKind::Memory);
            ops.push(Op { instruction, uses_memory, is_fence: access::is_full_fence(&instruction) });
            if instruction.flow_control() != FlowControl::Next {
                break;
            }
        }
        ops.shrink_to_fit();
        ops
    }
}

/// Where there are no names, a call that never returns is known by the trap that LLVM puts after it.
fn is_last_call(module: &Module, Op { instruction, .. }: &Op) -> bool {
    matches!(instruction.flow_control(), FlowControl::Call | FlowControl::IndirectCall)
        && module.is_rust
        && matches!(module.image.read(FileAddr(instruction.next_ip()), 2).as_deref(), Some([0x0f, 0x0b] | [0xcc, _]))
}

fn callee(module: &Module, at: FileAddr) -> Callee {
    let name = module.image.callee_name(at);
    match name.and_then(calls::classify) {
        Some(call) => Callee::Known(call),
        None if !module.runs_runtime_at(at) => Callee::Program,
        None => match name.and_then(|name| name.strip_prefix("runtime.")) {
            Some("newobject" | "mallocgc" | "makeslice" | "growslice") => Callee::Known(Call::Allocate),
            Some(name) if name.starts_with("gcWriteBarrier") => Callee::Transparent,
            _ if module.image.symbol_at(at).is_some_and(|symbol| symbol.name.starts_with("runtime.duff")) => {
                Callee::Transparent
            }
            _ => Callee::Runtime,
        },
    }
}
