//! Recognises locking: calls to the thread library, and the atomic instructions of locks that are compiled inline.

use iced_x86::{Instruction, Mnemonic};
use racewatch_code::calls::Call;
use racewatch_model::{Addr, Reg};

use super::Walk;
use crate::Loaded;
use crate::cpu::Touch;
use crate::decoded::Block;
use crate::route::{Mark, Point};
use crate::sections::{Acquisition, Notice, Taking, Word};
use crate::value::{Trust, Value, mask};

/// The state of Rust's `RwLock` while a writer has it.
const WRITE_LOCKED: u64 = (1 << 30) - 1;
/// The same for parking_lot's, and what each of its readers adds.
const PARKING_WRITER: u64 = 8;
const PARKING_READER: u64 = 16;

#[derive(Clone, Copy)]
enum Change {
    Takes {
        shared: bool,
    },
    Releases {
        shared: bool,
    },
    /// A release if the run has taken the lock; otherwise an ordinary store or count.
    MayRelease,
}

/// What an instruction does to a lock. `old` is the value that it found or, for a compare-and-swap, expected.
fn change(mnemonic: Mnemonic, size: usize, old: u64, new: u64, old_is_constant: bool) -> Change {
    let (added, taken) = (new.wrapping_sub(old) & mask(size), old.wrapping_sub(new) & mask(size));
    match (mnemonic, size, old, new) {
        (Mnemonic::Cmpxchg, _, 0, 1 | 2) | (Mnemonic::Cmpxchg, 4, 0, WRITE_LOCKED) if old_is_constant => {
            Change::Takes { shared: false }
        }
        (Mnemonic::Cmpxchg, 8, 0, PARKING_WRITER) if old_is_constant => Change::Takes { shared: false },
        (Mnemonic::Cmpxchg, 1, 1, 0) | (Mnemonic::Cmpxchg, 8, PARKING_WRITER, 0) if old_is_constant => {
            Change::Releases { shared: false }
        }
        (Mnemonic::Xchg, ..=4, _, 0) => Change::Releases { shared: false },
        (Mnemonic::Xchg, _, 0, 1 | 2) => Change::Takes { shared: false },
        (Mnemonic::Xadd, 4, ..) if taken == WRITE_LOCKED => Change::Releases { shared: false },
        (Mnemonic::Cmpxchg, 4, ..) if added == 1 => Change::Takes { shared: true },
        (Mnemonic::Cmpxchg, 8, ..) if added == PARKING_READER => Change::Takes { shared: true },
        (Mnemonic::Xadd, 4, ..) if taken == 1 => Change::Releases { shared: true },
        (Mnemonic::Xadd, 8, ..) if taken == PARKING_READER => Change::Releases { shared: true },
        _ => Change::MayRelease,
    }
}

/// An `xchg` whose result is of no interest is a store.
fn is_result_tested(block: &Block, exchange: &Instruction) -> bool {
    let result = exchange.op1_register().full_register();
    let mut later = block.ops.iter().map(|op| &op.instruction).filter(|it| it.ip() > exchange.ip());
    later.any(|it| {
        matches!(it.mnemonic(), Mnemonic::Cmp | Mnemonic::Test | Mnemonic::Dec)
            && it.op0_register().full_register() == result
    })
}

impl Walk<'_> {
    fn word(&self, pointer: Value) -> Word {
        let address = Addr(pointer.bits);
        Word { address, location: self.view.space.location(address), is_sure: pointer.trust != Trust::Guessed }
    }

    fn acquire(&mut self, lock: Word, shared: bool, taking: Taking, point: Point) {
        let Some(loaded) = self.view.space.module(point.site.module) else { return };
        let mark = Mark { site: point.site, ..self.mark(loaded, None) };
        let acquisition = Acquisition { point, taking, mark: self.trace.route.mark(mark), odds: self.odds() };
        self.trace.sections.acquire(lock, shared, acquisition);
    }

    fn release(&mut self, lock: Word, shared: bool, point: Point) {
        self.trace.sections.release(lock, shared, point, self.last_guess());
    }

    /// A call to the thread library, with its first two arguments.
    pub(super) fn synchronise(&mut self, call: Call, first: Value, second: Value) {
        let (Some(point), first, second) = (self.latest_call, self.word(first), self.word(second)) else { return };
        match call {
            Call::Lock { shared, may_fail } => {
                self.acquire(first, shared, if may_fail { Taking::MayFail } else { Taking::Blocks }, point)
            }
            Call::Unlock => self.release(first, false, point),
            _ => self.trace.sections.notices.push(Notice { condition: first, point, waits: call == Call::Wait }),
        }
        if call == Call::Wait {
            self.last_gap = self.time;
            self.release(second, false, point);
            self.acquire(second, false, Taking::Again, point);
        }
    }

    /// After a store. A reader's way into an inline lock looks like any counter's, so it counts only in Rust's code.
    pub(super) fn infer_locking(
        &mut self,
        loaded: &Loaded,
        block: &Block,
        instruction: &Instruction,
        touch: Touch,
        stored: Value,
    ) {
        let (mnemonic, size) = (instruction.mnemonic(), instruction.memory_size().size());
        if mnemonic != Mnemonic::Xchg
            && mnemonic != Mnemonic::Cmpxchg
            && !instruction.has_lock_prefix()
            && !self.trace.sections.holds_any()
        {
            return;
        }
        let old = if mnemonic == Mnemonic::Cmpxchg { Some(self.cpu.get(Reg::RAX)) } else { touch.loaded };
        let old = old.unwrap_or_default();
        let change = match mnemonic {
            Mnemonic::Xchg if !is_result_tested(block, instruction) => Change::MayRelease,
            _ => change(mnemonic, size, old.bits & mask(size), stored.bits & mask(size), old.taint == 0),
        };
        if mnemonic == Mnemonic::Cmpxchg {
            self.trace.swapped(stored.taint, self.time);
        }
        let (lock, point) = (self.word(touch.address), self.point(loaded));
        match change {
            Change::Takes { shared } if !shared || loaded.module.is_rust => {
                self.acquire(lock, shared, Taking::Inline, point)
            }
            Change::Releases { shared } if !shared || loaded.module.is_rust => self.release(lock, shared, point),
            // A plain store of anything but 0 only moves the owner on to another state.
            _ if self.trace.sections.holds(lock.location)
                && (instruction.has_lock_prefix() || stored.bits & mask(size) == 0) =>
            {
                self.release(lock, false, point)
            }
            _ => {}
        }
    }
}
