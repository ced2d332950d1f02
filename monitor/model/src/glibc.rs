//! The few facts about glibc's locks and threads that both watching and `expose` rest on.

use std::collections::BTreeMap;

use crate::{Addr, Tid};

/// Where a mutex keeps its owner's id.
pub const MUTEX_OWNER: u64 = 8;
/// The size of the largest lock.
const LOCK_BYTES: u64 = 56;
/// The least size of `struct pthread`, which a thread's `fs` points to.
const DESCRIPTOR_BYTES: u64 = 0x8c0;

pub fn lock_has_futex(lock: Addr, futex: Addr) -> bool {
    futex.0.wrapping_sub(lock.0) < LOCK_BYTES
}

/// The thread, among those listed by their descriptors, that `waiter` joins if it sleeps on `futex`. The word's value is
/// that thread's id only in some versions.
pub fn joined(descriptors: &BTreeMap<u64, Tid>, waiter: Tid, futex: Addr) -> Option<Tid> {
    let (_, &nearest) = descriptors.range(futex.0.saturating_sub(DESCRIPTOR_BYTES)..=futex.0).next_back()?;
    (nearest != waiter).then_some(nearest)
}
