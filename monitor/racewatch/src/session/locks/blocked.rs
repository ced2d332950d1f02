//! What a futex belongs to. This rests on how glibc and Rust lay out their locks.

use racewatch_lookahead::{View, access, stack};
use racewatch_model::report::ObjectKind;
use racewatch_model::{Addr, FileAddr, Reg, Snapshot, glibc};

use super::futex::{Futex, Operation};

/// The bits of a robust or priority-inheriting futex word that hold its owner.
const OWNER_BITS: u32 = 0x3fff_ffff;
const OWNER: i64 = glibc::MUTEX_OWNER as i64;
const MAX_TID: u32 = 1 << 22;
/// Bits of the state of Rust's `RwLock`.
const READERS_WAITING: u32 = 1 << 30;
const WRITERS_WAITING: u32 = 1 << 31;
/// How many frames from the system call the blocking function is looked for.
const LIBRARY_FRAMES: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blocked {
    /// A glibc mutex, which records its owner. `is_named`: the stack shows that it is one.
    Mutex {
        lock: Addr,
        owner: Owner,
        is_named: bool,
    },
    /// A glibc read-write lock, which records its writer.
    RwLock {
        lock: Addr,
        writes: bool,
    },
    /// A lock that records no owner.
    Ownerless {
        lock: Addr,
        kind: ObjectKind,
    },
    /// A thread that parking_lot has parked, for a lock or for something else.
    Parked,
    /// The futex lies in the descriptor of the other thread.
    Join {
        futex: Addr,
    },
    Condition,
    /// A semaphore, a barrier, a channel.
    Other,
}

/// Where a lock keeps its owner's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(pub Addr);

impl Owner {
    pub fn read(self, view: View) -> Option<u32> {
        word(view, self.0).map(|id| id & OWNER_BITS).filter(|id| (1..=MAX_TID).contains(id))
    }

    pub fn of_rwlock(lock: Addr) -> Self {
        Self(offset(lock, 24))
    }
}

pub fn word(view: View, address: Addr) -> Option<u32> {
    let mut bytes = [0; 4];
    view.read(address, &mut bytes).then(|| u32::from_le_bytes(bytes))
}

pub fn offset(address: Addr, by: i64) -> Addr {
    Addr(address.0.wrapping_add_signed(by))
}

impl Blocked {
    pub fn is_lock(self) -> bool {
        matches!(self, Self::Mutex { .. } | Self::RwLock { .. } | Self::Ownerless { .. } | Self::Parked)
    }

    pub fn of(view: View, snapshot: &Snapshot, futex: Futex) -> Self {
        let Futex { address, operation, expected, .. } = futex;
        let Some(loaded) = view.space.module_at(Addr(futex.ip)) else { return Self::Other };
        let function = blocking_function(view, snapshot);
        let is = |names: &[&str]| function.is_some_and(|function| names.contains(&function));
        let is_named =
            is(&["pthread_mutex_lock", "mtx_lock"]) || function.is_some_and(|it| it.starts_with("pthread_cond_"));
        let mutex = |lock: Addr, owner| Self::Mutex { lock, owner: Owner(offset(lock, owner)), is_named };
        // A static binary may have no names, and a program may call `futex` itself.
        let is_unnamed = function.is_none();
        let is_own = is(&["syscall"]) || is_unnamed && !loaded.module.is_runtime;
        match operation {
            _ if loaded.module.image.is_go_code(loaded.site(Addr(futex.ip)).address) => Self::Other,
            Operation::LockInheriting => mutex(address, 0),
            Operation::Wait if (is_named || is_unnamed) && expected == 2 && is_mutex(view, address) => {
                mutex(address, OWNER)
            }
            Operation::Wait if is(&["pthread_mutex_lock"]) && expected & !OWNER_BITS != 0 => mutex(address, 0),
            // The kernel has refused a priority-inheriting lock that would deadlock, and glibc sleeps for good instead.
            Operation::WaitBitset if is(&["pthread_mutex_lock"]) => {
                refused_mutex(view, snapshot).map_or(Self::Other, |it| mutex(it, 0))
            }
            _ if is(&["pthread_rwlock_rdlock"]) => {
                Self::RwLock { lock: offset(address, if expected == 3 { -8 } else { 0 }), writes: false }
            }
            _ if is(&["pthread_rwlock_wrlock"]) => {
                Self::RwLock { lock: offset(address, if expected == 2 { -8 } else { -12 }), writes: true }
            }
            _ if is(&["pthread_join", "thrd_join"]) || is_unnamed && !futex.is_private => Self::Join { futex: address },
            _ if is(&["pthread_cond_wait", "cnd_wait"]) => Self::Condition,
            _ if !is_own => Self::Other,
            _ if is_rust_rwlock(word(view, offset(address, -4)), WRITERS_WAITING) => {
                Self::Ownerless { lock: offset(address, -4), kind: ObjectKind::WriteLock }
            }
            _ if is_rust_rwlock(Some(expected), READERS_WAITING) => {
                Self::Ownerless { lock: address, kind: ObjectKind::ReadLock }
            }
            _ if expected == 2 => Self::Ownerless { lock: address, kind: ObjectKind::Mutex },
            Operation::Wait if expected == 1 && has_rust(view) => Self::Parked,
            _ => Self::Other,
        }
    }
}

fn has_rust(view: View) -> bool {
    view.space.modules().iter().any(|loaded| loaded.module.is_rust)
}

/// Held by a writer or by a likely number of readers, and waited for. A parked thread's -1 is neither.
fn is_rust_rwlock(state: Option<u32>, waiting: u32) -> bool {
    state.is_some_and(|state| state & waiting != 0 && matches!(state & OWNER_BITS, 1..=0xffff | OWNER_BITS))
}

/// Whether the words after a futex fit glibc's `__pthread_mutex_s`: count, owner, users and kind.
fn is_mutex(view: View, lock: Addr) -> bool {
    let field = |at| word(view, offset(lock, at)).unwrap_or(u32::MAX);
    field(4) < 1 << 16 && field(OWNER) <= MAX_TID && field(12) < 1 << 20 && field(16) & !0x380 < 4
}

/// The callers of the system call still have the mutex in a register.
fn refused_mutex(view: View, snapshot: &Snapshot) -> Option<Addr> {
    const INHERITS_PRIORITY: u32 = 32;
    /// Recursive or error-checking, robust, and shared between processes.
    const TYPE_AND_FLAGS: u32 = 0x93;
    let frames = stack::frames(view, snapshot).take(LIBRARY_FRAMES);
    let mut pointers = frames.flat_map(|(_, _, registers)| Reg::PRESERVED.map(|reg| Addr(registers[reg])));
    pointers.find(|&lock| {
        word(view, offset(lock, 16)).is_some_and(|kind| kind & !TYPE_AND_FLAGS == INHERITS_PRIORITY)
            && Owner(lock).read(view).is_some_and(|owner| Some(owner) == Owner(offset(lock, OWNER)).read(view))
    })
}

/// The library function that the program called. A stripped C library names only those that it exports, and some
/// of them merely jump on; then the program's call instruction tells.
fn blocking_function<'a>(view: View<'a>, snapshot: &Snapshot) -> Option<&'a str> {
    let first = view.space.module_at(Addr(snapshot.registers.ip)).map(|loaded| (loaded, Addr(snapshot.registers.ip)));
    let callers = stack::frames(view, snapshot).map(|(loaded, at, _)| (loaded, at));
    let is_blocking = |name: &&str| {
        ["pthread_", "mtx_", "cnd_", "thrd_", "sem_"].iter().any(|start| name.starts_with(start))
            && !name.contains("_cond_lock")
    };
    let (mut blocking, mut is_in_runtime) = (None, false);
    for (loaded, at) in first.into_iter().chain(callers).take(LIBRARY_FRAMES) {
        let (module, at) = (&loaded.module, loaded.site(at).address);
        if is_in_runtime && !module.is_runtime {
            let call = module.image.call_at(at).map(|call| FileAddr(call.ip()));
            // The function is known to be the runtime's even where it has no name.
            return blocking.or(call.and_then(|call| access::callee_at(module, call)).map(bare)).or(Some(""));
        }
        let name = module.image.symbol_at(at).map(|symbol| bare(symbol.name));
        blocking = name.filter(|name| is_blocking(name) || *name == "syscall").or(blocking);
        is_in_runtime = module.is_runtime;
    }
    blocking
}

/// The name that programs call it by. Some functions of glibc jump to another, which then stands in their frame.
fn bare(name: &str) -> &str {
    match racewatch_code::calls::bare(name) {
        "pthread_clockjoin_ex" | "pthread_timedjoin_ex" => "pthread_join",
        "pthread_mutex_lock_full" => "pthread_mutex_lock",
        name => name,
    }
}
