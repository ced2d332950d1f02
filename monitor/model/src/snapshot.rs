//! A thread's state at one instant.

use crate::{Addr, Registers, Thread};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    pub thread: Thread,
    pub name: String,
    pub registers: Registers,
    pub stack_start: Addr,
    /// The innermost part of the stack. Outer frames change slowly, and are read from the live process.
    pub stack: Vec<u8>,
}

impl Snapshot {
    /// The eight bytes at `address`, if they were copied.
    pub fn stack_word(&self, address: Addr) -> Option<u64> {
        let offset = usize::try_from(address.0.checked_sub(self.stack_start.0)?).ok()?;
        self.stack.get(offset..)?.first_chunk().map(|bytes| u64::from_le_bytes(*bytes))
    }
}
