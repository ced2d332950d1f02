//! Enters what an instruction did to shared memory into the trace.

use iced_x86::{Instruction, Mnemonic};
use racewatch_code::calls::Call;
use racewatch_model::report::Action;
use racewatch_model::{Access, Addr, Bytes, FileAddr, Form, Length, Source};

use super::Walk;
use crate::cpu::Touch;
use crate::decoded::Block;
use crate::memory::{Kind, is_fresh};
use crate::trace::Step;
use crate::value::sign_extend;
use crate::{Loaded, access};

impl Walk<'_> {
    fn bytes(&self, kind: Kind, address: u64, size: u64) -> Option<Bytes> {
        (kind == Kind::Shared).then(|| self.view.space.bytes(Addr(address), size))
    }

    /// Before an instruction with a memory operand. Only a load that is recorded takes one of the few bits of taint.
    pub(super) fn aim(&mut self, loaded: &Loaded, instruction: &Instruction) {
        self.cpu.aim(instruction, loaded.bias);
        let Some(touch) = &mut self.cpu.touch else { return };
        self.trace.followed(touch.address.taint);
        let site = loaded.site(Addr(self.ip));
        if self.sought == Some(site) || self.assumed == Some(Addr(touch.address.bits)) {
            touch.kind = Kind::Shared;
            let (address, size) = (touch.address.bits, instruction.memory_size().size().clamp(1, 8));
            self.trace.meets_own_value |= is_fresh(address) && self.cpu.memory.load(address, size).bits != 0;
        }
        let is_wanted = matches!(touch.kind, Kind::Shared | Kind::Wild)
            && self.trace.wants((site, Action::Read))
            && !loaded.module.image.is_stub(site.address);
        self.cpu.next_taint = if is_wanted { self.trace.next_taint() } else { 0 };
    }

    pub(super) fn observe(&mut self, loaded: &Loaded, block: &Block, instruction: &Instruction, touch: Touch) {
        if touch.kind == Kind::Constant || touch.loaded.or(touch.stored).is_none() {
            return;
        }
        self.trace.combined(touch.address.taint | touch.stored.map_or(0, |value| value.taint), self.time);
        if self.cpu.next_taint != 0 {
            let access = access::explicit(loaded.module.id, instruction, &mut self.knowledge.info);
            let step = access.map(|access| self.record(loaded, block, instruction, access, touch));
            if touch.loaded.is_some() {
                self.trace.loaded(step);
            }
        }
        self.track_overlap(loaded, instruction, touch);
        if let Some(stored) = touch.stored {
            self.track_handover(loaded, instruction, touch, stored.bits);
        }
        // A lock may live on the thread's own stack, but no plain store there is worth a look.
        let is_atomic = racewatch_code::is_locked(instruction);
        if let Some(stored) = touch.stored.filter(|_| touch.kind != Kind::Private || is_atomic) {
            self.infer_locking(loaded, block, instruction, touch, stored);
        }
    }

    fn record(
        &mut self,
        loaded: &Loaded,
        block: &Block,
        instruction: &Instruction,
        access: Access,
        touch: Touch,
    ) -> usize {
        let bytes = self.bytes(touch.kind, touch.address.bits, instruction.memory_size().size() as u64);
        // A sequentially consistent store is an `xchg`.
        let stored = touch.stored.filter(|_| access.form == Form::Plain || instruction.mnemonic() == Mnemonic::Xchg);
        let origin = stored.and_then(|value| self.trace.source_of(value.taint, &access, bytes));
        let source = origin.map(|origin| *self.trace.steps[origin].access());
        let code = block.ops.iter().map(|op| &op.instruction);
        let source = source.map(|load| Source {
            load,
            straight: access::leads_straight(code, &load, &access, &mut self.knowledge.info),
        });
        let completes = origin.is_some_and(|origin| {
            let since = self.trace.steps[origin].time();
            let undoubted = self.frames.iter().all(|frame| frame.last_doubt.is_none_or(|doubt| doubt < since));
            undoubted && self.trace.last_swap < since && self.trace.is_latest(origin)
        });
        let found = touch.loaded.map_or(0, |value| value.bits);
        let old = origin.map_or(found, |origin| self.trace.steps[origin].loaded);
        let added = touch.stored.map_or(0, |new| new.bits.wrapping_sub(old));
        let taint = self.cpu.next_taint;
        let step = self.step(loaded, access, bytes, source);
        (step.taint, step.led_by) = (taint, touch.address.taint);
        step.is_swap = instruction.mnemonic() == Mnemonic::Cmpxchg;
        step.is_silent = access.form == Form::Atomic
            && matches!(instruction.mnemonic(), Mnemonic::Add | Mnemonic::Sub | Mnemonic::Inc | Mnemonic::Dec);
        (step.loaded, step.added) = (found, sign_extend(added, instruction.memory_size().size()));
        (step.index, step.stored, step.origin, step.completes) = (touch.index, stored, origin, completes);
        self.trace.steps.len() - 1
    }

    fn step(&mut self, loaded: &Loaded, access: Access, bytes: Option<Bytes>, source: Option<Source>) -> &mut Step {
        let (point, odds, last_guess) = (self.point(loaded), self.odds(), self.last_guess());
        let step = self.trace.record(access, bytes, source, point, self.cpu.memory.stores);
        (step.sighting.odds, step.last_guess, step.last_gap) = (odds, last_guess, self.last_gap);
        step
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
            let pointer = access.operand.base.map_or(0, |pointer| self.cpu.get(pointer).taint);
            self.trace.followed(pointer);
            if let Length::In(length) = access.operand.length {
                self.trace.combined(pointer | self.cpu.get(length).taint, self.time);
            }
            let kind = self.cpu.memory.kind(address);
            if matches!(kind, Kind::Shared | Kind::Wild) && self.trace.wants(access.id()) {
                let bytes = self.bytes(kind, address, access.operand.size(&registers).max(1));
                self.step(loaded, access, bytes, None);
            }
        }
    }
}
