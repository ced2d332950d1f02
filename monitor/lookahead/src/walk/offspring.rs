//! Runs a thread that the run has started, and pairs its accesses with those that its parent makes before it waits.
//! Such a thread may be too short-lived to be sampled, and what the two share is mostly new or on the parent's stack.

use iced_x86::{Instruction, Register};
use racewatch_model::{Access, Offspring, Reg, Sighting};

use super::{Manner, Walk};
use crate::cpu::{Cpu, Touch};
use crate::memory::Kind;
use crate::value::Value;
use crate::{Loaded, access};

/// How many sites are kept for each of the two threads.
const MAX_ACCESSES: usize = 96;

pub(super) struct Child<'a> {
    cpu: Cpu<'a>,
    routine: u64,
}

/// A site's first access while parent and child run side by side, wherever it went.
pub(super) struct Overlapping {
    access: Access,
    address: u64,
    /// It goes through a pointer to memory that was allocated by either thread, or lies on a stack.
    is_private: bool,
    is_locked: bool,
    odds: f32,
}

impl Overlapping {
    fn races_with(&self, other: &Self) -> bool {
        let covers = |it: &Self, address: u64| address.wrapping_sub(it.address) < it.access.operand.least_size();
        (covers(self, other.address) || covers(other, self.address))
            && self.access.conflicts_with(&other.access)
            && !(self.is_locked && other.is_locked)
    }

    fn sighting(&self) -> Sighting {
        Sighting { odds: self.odds, ..Sighting::bare(self.access, None) }
    }
}

impl Walk<'_> {
    /// Only the first thread that an exploration starts is run.
    pub(super) fn start_child(&mut self, routine: Value, argument: Value) {
        if self.manner == Manner::Exploring && self.child.is_none() {
            let mut cpu = Cpu::new(&Default::default(), self.cpu.memory.for_new_thread());
            let [stack, locals] = [(); 2].map(|()| cpu.memory.allocate() + (1 << 20));
            cpu.set(Reg::RDI, argument);
            cpu.set(Reg::RSP, Value::sure(stack - 8));
            cpu.fs_base = locals;
            (self.child, self.is_overlapping) = (Some(Child { cpu, routine: routine.bits }), true);
        }
    }

    pub(super) fn track_overlap(&mut self, loaded: &Loaded, instruction: &Instruction, touch: Touch) {
        let is_known = |it: &Overlapping| it.access.site.address.0 == instruction.ip();
        if !self.is_overlapping
            || touch.kind == Kind::Wild
            || racewatch_code::is_locked(instruction)
            || self.overlapping.len() >= MAX_ACCESSES
            || self.overlapping.iter().any(is_known)
        {
            return;
        }
        let (address, is_locked, odds) = (touch.address.bits, self.trace.sections.holds_any(), self.odds());
        let is_private = touch.kind == Kind::Private && instruction.memory_base() != Register::RSP;
        let access = access::explicit(loaded.module.id, instruction, &mut self.knowledge.info);
        self.overlapping.extend(access.map(|access| Overlapping { access, address, is_private, is_locked, odds }));
    }

    pub(super) fn run_child(&mut self, steps: u32) -> Option<Offspring> {
        let Child { cpu, routine } = self.child.take()?;
        let mut child = Walk::with(self.view, cpu, routine, self.knowledge, Manner::Following);
        child.is_overlapping = true;
        child.go(steps, |_| false);
        let pairs = self.overlapping.iter().flat_map(|ours| child.overlapping.iter().map(move |theirs| [ours, theirs]));
        let rivals = pairs.filter(|[ours, theirs]| ours.races_with(theirs)).map(|pair| pair.map(Overlapping::sighting));
        let own = child.overlapping.iter().filter(|it| it.is_private).map(Overlapping::sighting);
        Some(Offspring { rivals: rivals.collect(), own: own.collect() })
    }
}
