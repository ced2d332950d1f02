//! Enters what an instruction did to shared memory into the trace.

use iced_x86::{Instruction, Mnemonic};
use racewatch_code::calls::Call;
use racewatch_model::report::Action;
use racewatch_model::{Access, Addr, Bytes, FileAddr, Form, Reg, Site, Source};

use super::Walk;
use crate::cpu::Touch;
use crate::decoded::Block;
use crate::memory::Kind;
use crate::value::{Value, mask};
use crate::{Loaded, access};

impl Walk<'_> {
    fn bytes(&self, kind: Kind, address: u64, size: u64) -> Option<Bytes> {
        (kind == Kind::Shared).then(|| self.view.space.bytes(Addr(address), size))
    }

    pub(super) fn observe(&mut self, loaded: &Loaded, block: &Block, instruction: &Instruction, touch: Touch) {
        if matches!(touch.kind, Kind::Private | Kind::Constant) || touch.loaded.or(touch.stored).is_none() {
            return;
        }
        let site = Site { module: loaded.module.id, address: FileAddr(instruction.ip()) };
        let action = if touch.stored.is_some() { Action::Write } else { Action::Read };
        let wanted = self.trace.wants((site, action)) && !loaded.module.image.is_stub(site.address);
        let access = wanted.then(|| access::explicit(site.module, instruction, &mut self.knowledge.info)).flatten();
        let bytes = self.bytes(touch.kind, touch.address.bits, instruction.memory_size().size() as u64);
        let step = access.map(|access| self.record(block, access, bytes, touch.stored));
        if let Some(stored) = touch.stored {
            self.infer_locking(instruction, touch, stored);
        }
        if touch.loaded.is_some() {
            self.cpu.next_taint = self.trace.loaded(step);
        }
    }

    fn record(&mut self, block: &Block, access: Access, bytes: Option<Bytes>, stored: Option<Value>) -> usize {
        let stored = stored.filter(|_| access.form == Form::Plain);
        let origin = stored.and_then(|value| self.trace.source_of(value.taint, &access, bytes));
        let source = origin.map(|origin| self.trace.steps[origin].sighting.access);
        let code = block.ops.iter().map(|op| &op.instruction);
        let source = source.map(|load| Source {
            load,
            straight: access::leads_straight(code, &load, &access, &mut self.knowledge.info),
        });
        let completes = origin.filter(|&origin| {
            let since = self.trace.steps[origin].time;
            let undoubted = self.frames.iter().all(|frame| frame.last_doubt.is_none_or(|doubt| doubt < since));
            undoubted && self.trace.last_swap < since && self.trace.is_latest(origin)
        });
        let step = self.trace.record(access, bytes, source, self.time, self.cpu.memory.stores);
        self.trace.steps[step].completes = completes;
        self.trace.steps[step].sighting.odds = self.odds();
        step
    }

    /// Rust, Go and spinlocks lock inline: an atomic swap of 0 for something else takes the lock,
    /// and the next write to the word releases it.
    fn infer_locking(&mut self, instruction: &Instruction, touch: Touch, stored: Value) {
        let size = instruction.memory_size().size();
        let (mnemonic, is_zero) = (instruction.mnemonic(), |value: Value| value.bits & mask(size) == 0);
        if mnemonic == Mnemonic::Cmpxchg {
            self.trace.swapped(stored.taint, self.time);
        } else if mnemonic != Mnemonic::Xchg && self.trace.held.is_empty() {
            return;
        }
        let lock = self.view.space.location(Addr(touch.address.bits));
        let takes = (1..=2).contains(&(stored.bits & mask(size)))
            && match mnemonic {
                Mnemonic::Cmpxchg => is_zero(self.cpu.get(Reg::RAX)),
                _ => mnemonic == Mnemonic::Xchg && touch.loaded.is_some_and(is_zero),
            };
        if mnemonic == Mnemonic::Xchg && is_zero(stored) && size <= 4 {
            self.trace.release_or_backdate(lock);
        } else if !self.trace.release(lock) && takes {
            self.trace.acquire(lock, false);
        }
    }

    pub(super) fn observe_string(&mut self, loaded: &Loaded, instruction: &Instruction) {
        self.observe_bulk(loaded, &access::string(loaded.module.id, instruction));
    }

    pub(super) fn observe_call(&mut self, loaded: &Loaded, instruction: &Instruction, call: Call) {
        // A PLT stub stands for all its callers, so it is no site of the program's.
        if !loaded.module.image.is_stub(FileAddr(instruction.ip())) {
            self.observe_bulk(loaded, &access::of_call(loaded.module.id, instruction, call));
        }
    }

    fn observe_bulk(&mut self, loaded: &Loaded, accesses: &[Access]) {
        for &access in accesses {
            let registers = self.cpu.registers(self.ip);
            let address = access.operand.address(&registers, loaded.bias).0;
            let kind = self.cpu.memory.kind(address);
            if matches!(kind, Kind::Shared | Kind::Wild) && self.trace.wants(access.id()) {
                let bytes = self.bytes(kind, address, access.operand.size(&registers).max(1));
                let step = self.trace.record(access, bytes, None, self.time, self.cpu.memory.stores);
                self.trace.steps[step].sighting.odds = self.odds();
            }
        }
    }
}
