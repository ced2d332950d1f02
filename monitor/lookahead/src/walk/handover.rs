//! Finds stores to an object that the thread has just given to another. Such an object is mostly new or on the stack,
//! and so would pass for the thread's own.

use iced_x86::Instruction;

use super::Walk;
use crate::cpu::Touch;
use crate::memory::{Kind, is_fresh};
use crate::{Loaded, access};

/// How far behind its pointer a field is looked for. Further on, a stack or a heap holds other things.
const FIELDS: u64 = 256;
/// `std::thread` and its kin pass a new block that holds the real arguments.
const PACKED_ARGUMENTS: u64 = 6;
const MAX_HANDED_OVER: usize = 32;

impl Walk<'_> {
    pub(super) fn hand_to_new_thread(&mut self, argument: u64) {
        self.hand_over(argument);
        for word in (0..PACKED_ARGUMENTS).filter(|_| is_fresh(argument)) {
            let packed = self.cpu.memory.load(argument + 8 * word, 8).bits;
            self.hand_over(packed);
        }
    }

    fn hand_over(&mut self, pointer: u64) {
        if self.handed_over.len() < MAX_HANDED_OVER {
            self.handed_over.push(pointer);
        }
    }

    /// After an instruction that has stored `value`.
    pub(super) fn track_handover(&mut self, loaded: &Loaded, instruction: &Instruction, touch: Touch, value: u64) {
        let is_synchronised = self.trace.sections.holds_any() || racewatch_code::is_locked(instruction);
        let is_field = |&object: &u64| touch.address.bits.wrapping_sub(object) < FIELDS;
        if is_synchronised && touch.kind == Kind::Shared && is_fresh(value) {
            self.hand_over(value);
        } else if !is_synchronised && touch.kind != Kind::Wild && self.handed_over.iter().any(is_field) {
            let store = access::explicit(loaded.module.id, instruction, &mut self.knowledge.info);
            let odds = self.odds();
            self.trace.late_stores.extend(store.map(|store| (store, odds)));
        }
    }
}
