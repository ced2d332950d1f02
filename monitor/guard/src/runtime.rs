//! The lock of `runtime/lock.c`: its machine code, and the layout of its memory.

use serde::Serialize;

pub const CODE: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/lock.bin"));
/// Offsets into [`CODE`].
pub const ENTER: u64 = include!(concat!(env!("OUT_DIR"), "/enter"));
pub const LEAVE: u64 = include!(concat!(env!("OUT_DIR"), "/leave"));

const LINE: usize = 64;
/// The part of a guard's memory that holds its counters.
pub const COUNTED_BYTES: usize = LINE + 256 * LINE;
pub const MEMORY_BYTES: u64 = (COUNTED_BYTES as u64 + 4096 * 32).next_multiple_of(crate::PAGE);
const SLICE_MS: u32 = 10;

/// Values of the first word of a guard's memory.
pub const ON: u64 = 0;
pub const OFF: u64 = 1;
pub const GAVE_UP: u64 = 2;

pub fn mode(shared: bool, timeout_ms: u32) -> u32 {
    u32::from(shared) + 2 * (timeout_ms / SLICE_MS)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Counters {
    /// How often the guard was taken.
    pub passes: u64,
    /// Passes that had to wait for another thread.
    pub delayed: u64,
    /// How often a thread went on although another had not left.
    pub timeouts: u64,
}

impl Counters {
    pub(crate) fn read(memory: &[u8; COUNTED_BYTES]) -> Self {
        let word = |at: usize| u64::from_le_bytes(memory.as_chunks().0[at / 8]);
        let sum = |field| (LINE..COUNTED_BYTES).step_by(LINE).map(|lock| word(lock + field)).fold(0, u64::wrapping_add);
        Self { passes: sum(8), delayed: sum(16), timeouts: word(8) }
    }
}
