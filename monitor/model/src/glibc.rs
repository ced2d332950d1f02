//! The few facts about glibc's locks and threads that both watching and `expose` rest on.

use crate::Addr;

/// Where a mutex keeps its owner's id.
pub const MUTEX_OWNER: u64 = 8;
/// The size of the largest lock.
const LOCK_BYTES: u64 = 56;
/// The least size of `struct pthread`, which a thread's `fs` points to.
const DESCRIPTOR_BYTES: u64 = 0x8c0;

pub fn lock_has_futex(lock: Addr, futex: Addr) -> bool {
    futex.0.wrapping_sub(lock.0) < LOCK_BYTES
}

/// Where the descriptor of a thread may start if a join sleeps on `futex`. The word's value is that thread's id only
/// in some versions.
pub fn descriptors_with(futex: Addr) -> std::ops::RangeInclusive<u64> {
    futex.0.saturating_sub(DESCRIPTOR_BYTES)..=futex.0
}
