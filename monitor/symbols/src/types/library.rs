//! What the types of the standard libraries mean, by name. All such knowledge is here, so it can be audited alone.

use crate::Language;

const ATOMIC: &[&str] = &[
    "atomic_*",
    "_Atomic_word",
    "std::atomic*",
    "std::__atomic*",
    "std::__cxx_atomic*",
    "boost::atomics::*",
    "core::sync::atomic::*",
    "portable_atomic::*",
    "crossbeam_utils::atomic::*",
    "sync/atomic.*",
    "runtime/internal/atomic.*",
    "internal/runtime/atomic.*",
];

const SYNCHRONISATION: &[&str] = &[
    "pthread_mutex_t",
    "pthread_cond_t",
    "pthread_rwlock_t",
    "pthread_spinlock_t",
    "pthread_barrier_t",
    "pthread_once_t",
    "__pthread_mutex_s",
    "__pthread_cond_s",
    "__pthread_rwlock_arch_t",
    "sem_t",
    "mtx_t",
    "cnd_t",
    "once_flag",
    "std::mutex",
    "std::recursive_mutex",
    "std::timed_mutex",
    "std::recursive_timed_mutex",
    "std::shared_mutex",
    "std::shared_timed_mutex",
    "std::condition_variable*",
    "std::once_flag",
    "std::counting_semaphore",
    "std::latch",
    "std::barrier",
    "absl::Mutex",
    "std::sys::sync::*",
    "std::sys::locks::*",
    "std::sync::poison::Flag",
    "parking_lot::raw_*",
    "parking_lot::condvar::*",
    "parking_lot::once::*",
    "sync.*",
    "internal/sync.*",
    "runtime.mutex",
    "runtime.rwmutex",
    "runtime.note",
    "runtime.hchan",
];

/// Types whose members mean nothing to the program's author, and so stay out of names.
const WRAPPERS: &[&str] = &["std::*", "__gnu_cxx::*", "&*", "[]*", "string"];
const RUST_WRAPPERS: &[&str] = &["core::*", "alloc::*", "lock_api::*", "crossbeam_utils::*"];

/// Raw storage for an object whose type is the first generic argument.
const BUFFERS: &[&str] = &["__gnu_cxx::__aligned_membuf", "__gnu_cxx::__aligned_buffer"];

/// Holds an untyped pointer to elements whose type is the first generic argument.
const VECTORS: &[&str] = &["alloc::raw_vec::RawVec"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Role {
    Atomic,
    Synchronisation,
    Buffer,
    Vector,
    Wrapper,
    /// One of the program's own types.
    Own,
}

/// The role of the record or typedef with this qualified name.
pub(super) fn role(qualified: &str, language: Language) -> Role {
    let name = crate::names::without_generics(qualified).replace("std::__1::", "std::");
    let is = |pattern: &&str| pattern.strip_suffix('*').map_or(name == *pattern, |prefix| name.starts_with(prefix));
    let roles = [
        (ATOMIC, Role::Atomic),
        (SYNCHRONISATION, Role::Synchronisation),
        (BUFFERS, Role::Buffer),
        (VECTORS, Role::Vector),
        (WRAPPERS, Role::Wrapper),
        (if language == Language::Rust { RUST_WRAPPERS } else { &[] }, Role::Wrapper),
    ];
    roles.into_iter().find(|(patterns, _)| patterns.iter().any(is)).map_or(Role::Own, |(_, role)| role)
}

/// Whether a member of a wrapper is public all the same, as `first` is in `std::pair`.
pub(super) fn is_public(member: &str, language: Language) -> bool {
    language == Language::Cpp && !member.starts_with('_')
}

/// Whether the compiler made this type name up, as it does for tuples, closures and Go's anonymous structs.
pub(super) fn is_made_up(name: &str) -> bool {
    name.starts_with(['(', '{', '.']) || name.starts_with("struct {")
}
