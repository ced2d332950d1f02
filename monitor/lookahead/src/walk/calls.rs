//! Stands in for the calls that are not run.

use racewatch_code::calls::{Call, Inspection};
use racewatch_model::{Addr, Reg};

use super::Walk;
use crate::decoded::Callee;
use crate::value::Value;

/// How many instructions a skipped call is taken to last.
const SKIPPED_CALL: u32 = 40;
const COPIED_BYTES: u64 = 64;
const CLOBBERED: [Reg; 9] = [Reg::RAX, Reg::RCX, Reg::RDX, Reg::RSI, Reg::RDI, Reg::R8, Reg::R9, Reg::R10, Reg::R11];

impl Walk<'_> {
    /// Ends the innermost frame, which is the callee's, with the effects that the callee would have had.
    pub(super) fn skip(&mut self, callee: Callee) -> Option<()> {
        let (first, second) = (self.cpu.get(Reg::RDI), self.cpu.get(Reg::RSI));
        // A thread that was sampled inside a callee has long since reused the argument registers.
        let has_arguments = self.steps > 1 && !self.returned;
        let is_go = || self.view.space.module_at(Addr(self.ip)).is_some_and(|loaded| loaded.module.image.is_go());
        self.trace.calls_kernel |= match callee {
            Callee::Known(call) => matches!(call, Call::Exchange | Call::Spawn { .. } | Call::Signal | Call::Wait),
            _ => callee == Callee::Runtime && is_go(),
        };
        self.is_overlapping &= !matches!(callee, Callee::Known(Call::Exchange | Call::Wait));
        let result = match callee {
            Callee::Transparent if has_arguments => return self.return_from_frame(),
            Callee::Known(Call::NoReturn) => {
                self.note_dead_end();
                self.leave_frame()?;
                return self.abandon_frame();
            }
            Callee::Known(call) if has_arguments => match call {
                Call::Lock { .. } | Call::Unlock | Call::Wait | Call::Signal => {
                    self.synchronise(call, first, second);
                    Some(Value::sure(0))
                }
                Call::Yield => {
                    self.trace.yields += 1;
                    None
                }
                Call::Spawn { routine, argument } => {
                    self.start_child(self.cpu.get(routine), self.cpu.get(argument));
                    self.hand_to_new_thread(self.cpu.get(argument).bits);
                    self.trace.spawns.extend(self.latest_call);
                    self.last_gap = self.time;
                    Some(Value::sure(0))
                }
                // Any time may come, so code that runs by the clock gets its turn.
                Call::Clock(pointer) => {
                    let (to, rng) = (self.cpu.get(pointer).bits, &mut self.knowledge.rng);
                    let time = [rng.u64(1 << 30..1 << 31), rng.u64(..1_000_000)];
                    (0..)
                        .step_by(8)
                        .zip(time)
                        .for_each(|(at, part)| self.cpu.memory.store(to.wrapping_add(at), 8, Value::guessed(part)));
                    Some(Value::sure(0))
                }
                Call::Free => {
                    self.trace.frees.push(Addr(first.bits));
                    None
                }
                Call::Allocate | Call::ThreadPointer => Some(Value::sure(self.cpu.memory.allocate())),
                Call::Copy { writes: Some(to), reads } if to.length.is_some() => {
                    let length = to.length.map_or(0, |length| self.cpu.get(length).bits);
                    self.copy(self.cpu.get(to.pointer).bits, reads.map(|from| self.cpu.get(from.pointer).bits), length);
                    Some(first)
                }
                Call::Exchange => {
                    // It may have waited for the other thread to finish.
                    self.handed_over.clear();
                    self.last_gap = self.time;
                    None
                }
                _ => None,
            },
            _ => {
                self.last_gap = self.time;
                None
            }
        };
        self.leave_frame()?;
        if let Some(result) = result {
            self.cpu.set(Reg::RAX, result);
        }
        Some(())
    }

    /// What a string function is about to return. Containers find their keys by these.
    pub(super) fn inspect(&mut self, inspection: Inspection) -> Value {
        let [first, second] = [Reg::RDI, Reg::RSI].map(|reg| self.cpu.get(reg));
        let limit = inspection.limit.map_or(Value::sure(u64::MAX), |reg| self.cpu.get(reg));
        let mut inputs = first.and(limit, 0);
        for offset in 0..limit.bits.min(COPIED_BYTES) {
            let mut byte = |string: Value| {
                let byte = self.cpu.memory.load(string.bits.wrapping_add(offset), 1);
                inputs = inputs.and(string, 0).and(byte, 0);
                byte.bits
            };
            let (ours, theirs) = (byte(first), inspection.compares.then(|| byte(second)));
            if theirs.is_some_and(|theirs| theirs != ours) || ours == 0 && inspection.stops_at_nul {
                return inputs.with(theirs.map_or(offset, |theirs| ours.wrapping_sub(theirs)));
            }
        }
        let result = inputs.with(if inspection.compares { 0 } else { limit.bits.min(COPIED_BYTES) });
        if limit.bits > COPIED_BYTES { result.doubted() } else { result }
    }

    /// Copies, or clears, the first few words, which is where pointers and counts tend to be.
    fn copy(&mut self, to: u64, from: Option<u64>, length: u64) {
        for offset in (0..length.min(COPIED_BYTES)).step_by(8) {
            let size = (length - offset).min(8) as usize;
            let value = from.map_or(Value::guessed(0), |from| self.cpu.memory.load(from.wrapping_add(offset), size));
            self.cpu.memory.store(to.wrapping_add(offset), size, value);
        }
    }

    /// Small numbers pass for counts, lengths and indexes, and 0 for success.
    pub(super) fn guess_results(&mut self) {
        let rng = &mut self.knowledge.rng;
        let guess = Value::guessed(if rng.bool() { 0 } else { rng.u64(1..64) });
        CLOBBERED.into_iter().for_each(|reg| self.cpu.set(reg, guess));
        self.cpu.vectors[..2].fill([Value::guessed(0); 2]);
        self.cpu.flags = guess;
        self.time += SKIPPED_CALL;
    }
}
