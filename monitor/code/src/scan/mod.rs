//! Static candidates: the instructions that may touch shared memory, found without running anything.
//!
//! The analysis stays within one function and follows registers only. It decides where to look, never a verdict.

mod effects;
mod flow;
mod rank;
mod updates;
mod values;

use std::ops::Range;

use iced_x86::{Instruction, InstructionInfoFactory, Mnemonic, OpAccess};
use racewatch_model::FileAddr;
use racewatch_model::report::Action;
use rustc_hash::FxHashMap;

use self::effects::{Access, Effects};
pub use self::rank::{Candidate, candidates};
use self::updates::Updates;
use self::values::{State, Value};
use crate::Image;
use crate::calls::{self, Call};
use crate::decode::Destination;
use crate::elf::any_contains;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Place {
    Global(FileAddr),
    /// At a constant distance from a pointer.
    Field {
        offset: i64,
    },
    /// An element of an array.
    Indexed,
}

/// One access to memory that may be shared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaticSite {
    pub address: FileAddr,
    /// An instruction that both reads and writes counts as a write.
    pub action: Action,
    /// In bytes; of one element, for a `rep` instruction.
    pub size: u64,
    pub place: Place,
    /// The global array that an indexed access goes into, when that is plain to see.
    pub array: Option<FileAddr>,
    /// Has a `lock` prefix, or is an `xchg`.
    pub atomic: bool,
    /// Is a load-modify-store, or the load or the store of one that goes through registers.
    pub update: bool,
    /// On every path from the function's start, more lock calls than unlock calls come before it.
    pub locked: bool,
}

/// The sites of one function, in address order: accesses to neither the stack, thread-local storage, the GOT nor
/// read-only data.
pub fn function(image: &Image, function: Range<FileAddr>) -> Vec<StaticSite> {
    Scanner::new(image).sites(function)
}

/// Whether `function` takes a lock itself.
pub fn takes_lock(image: &Image, function: Range<FileAddr>) -> bool {
    image.instructions(function).iter().any(|instruction| {
        let call = image.branch_name(instruction).and_then(calls::classify);
        instruction.mnemonic() == Mnemonic::Cmpxchg || matches!(call, Some(Call::Lock { .. }))
    })
}

/// Keeps what is worth keeping from one function to the next.
struct Scanner<'a> {
    image: &'a Image,
    factory: InstructionInfoFactory,
    calls: FxHashMap<Destination, Option<Call>>,
}

impl<'a> Scanner<'a> {
    fn new(image: &'a Image) -> Self {
        Self { image, factory: InstructionInfoFactory::new(), calls: FxHashMap::default() }
    }

    fn effects(&mut self, instruction: Instruction, go: bool) -> Effects {
        let callee = Destination::of(&instruction).filter(|_| instruction.mnemonic() == Mnemonic::Call);
        let classify = || self.image.branch_name(&instruction).and_then(calls::classify);
        let call = callee.and_then(|callee| *self.calls.entry(callee).or_insert_with(classify));
        Effects::new(instruction, self.factory.info(&instruction), call, go)
    }

    fn sites(&mut self, function: Range<FileAddr>) -> Vec<StaticSite> {
        let image = self.image;
        let go = image.is_go_code(function.start);
        let start = State::at_start(go, image.has_frame_pointer(function.start));
        let code: Vec<Effects> = image.instructions(function).into_iter().map(|each| self.effects(each, go)).collect();

        let (mut sites, mut updates) = (Vec::new(), Updates::default());
        flow::visit(image, &code, start, |effects, state| {
            let first = sites.len();
            sites.extend(effects.accesses().filter_map(|access| site(image, effects, access, state)));
            updates.follow(effects, &mut sites, first);
        });
        sites
    }
}

fn site(image: &Image, effects: &Effects, access: &Access, state: &State) -> Option<StaticSite> {
    let writable = |address: FileAddr| any_contains(image.data_ranges(), address).then_some(address);
    let (place, array) = match state.address(image, &access.operand) {
        Value::Private => return None,
        Value::Exactly(address) => (Place::Global(writable(address)?), None),
        Value::Within(array) => (Place::Indexed, Some(writable(array)?)),
        Value::Unknown if access.operand.is_indexed() => (Place::Indexed, None),
        Value::Unknown => (Place::Field { offset: access.operand.displacement as i64 }, None),
    };
    let instruction = &effects.instruction;
    Some(StaticSite {
        address: FileAddr(instruction.ip()),
        action: if crate::is_write(access.kind) { Action::Write } else { Action::Read },
        size: access.size.into(),
        place,
        array,
        atomic: crate::is_locked(instruction),
        update: matches!(access.kind, OpAccess::ReadWrite | OpAccess::ReadCondWrite),
        locked: state.holds_lock(),
    })
}
