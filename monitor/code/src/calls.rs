//! What well-known library functions do, by their mangled names.

use racewatch_model::Reg;

/// Bytes that a call surely touches, in terms of its argument registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub pointer: Reg,
    /// The register that holds the number of bytes. `None`: the call may stop early, and only the first byte is certain.
    pub length: Option<Reg>,
    /// With no `length`, a register that bounds the access: if it holds 0, not even the first byte is touched.
    pub limit: Option<Reg>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    /// Takes the lock in the first argument, and returns 0 on success.
    Lock {
        shared: bool,
        may_fail: bool,
    },
    /// Releases the lock in the first argument, and returns 0 on success.
    Unlock,
    /// Waits on a condition: releases the mutex in the second argument, and takes it again.
    Wait,
    /// Wakes those who wait on the condition or semaphore in the first argument.
    Signal,
    /// May wait for another thread, or let one go on, by way of the kernel.
    Exchange,
    /// Writes the time, as seconds and a fraction, to where this argument points.
    Clock(Reg),
    /// Starts a thread at `routine`, and passes it `argument`.
    Spawn {
        routine: Reg,
        argument: Reg,
    },
    NoReturn,
    /// Offers the CPU to other threads.
    Yield,
    /// Returns memory that no other thread has.
    Allocate,
    Free,
    /// Returns a pointer into thread-local storage.
    ThreadPointer,
    /// A memory or string function. Of a comparison's two operands, `reads` is the first.
    Copy {
        writes: Option<Span>,
        reads: Option<Span>,
    },
}

/// A function that measures the string in its first argument, or compares it with that in the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Inspection {
    pub compares: bool,
    pub stops_at_nul: bool,
    /// The register that says how many bytes it looks at, at most.
    pub limit: Option<Reg>,
}

pub fn inspection(name: &str) -> Option<Inspection> {
    let (compares, stops_at_nul, limit) = match string_function(name)? {
        "memcmp" | "memcmpeq" | "bcmp" => (true, false, Some(Reg::RDX)),
        "strncmp" => (true, true, Some(Reg::RDX)),
        "strcmp" => (true, true, None),
        "strnlen" => (false, true, Some(Reg::RSI)),
        "strlen" => (false, true, None),
        _ => return None,
    };
    Some(Inspection { compares, stops_at_nul, limit })
}

/// glibc and musl know one function by several names, which differ in these prefixes.
pub fn bare(name: &str) -> &str {
    let bare = name.trim_start_matches('_');
    ["GI_", "libc_"].iter().fold(bare, |bare, prefix| bare.trim_start_matches(prefix).trim_start_matches('_'))
}

pub fn classify(name: &str) -> Option<Call> {
    let bare = bare(name);
    lock(bare)
        .or_else(|| c_runtime(bare))
        .or_else(|| copy(name))
        .or_else(|| cxx(name))
        .or_else(|| rust(name).or_else(|| go_never_returns(name).then_some(Call::NoReturn)))
}

fn lock(name: &str) -> Option<Call> {
    const OBJECTS: [&str; 4] = ["pthread_mutex_", "pthread_rwlock_", "pthread_spin_", "mtx_"];
    let verb = OBJECTS.iter().find_map(|object| name.strip_prefix(object))?;
    let attempt = ["try", "timed", "clock"].iter().find_map(|manner| verb.strip_prefix(manner));
    match attempt.unwrap_or(verb) {
        "lock" | "wrlock" => Some(Call::Lock { shared: false, may_fail: attempt.is_some() }),
        "rdlock" => Some(Call::Lock { shared: true, may_fail: attempt.is_some() }),
        "unlock" => Some(Call::Unlock),
        _ => None,
    }
}

fn c_runtime(name: &str) -> Option<Call> {
    Some(match name {
        "pthread_cond_wait" | "pthread_cond_timedwait" | "pthread_cond_clockwait" | "cnd_wait" | "cnd_timedwait" => {
            Call::Wait
        }
        "pthread_cond_signal" | "pthread_cond_broadcast" | "cnd_signal" | "cnd_broadcast" | "sem_post" => Call::Signal,
        "clock_gettime" => Call::Clock(Reg::RSI),
        "gettimeofday" => Call::Clock(Reg::RDI),
        "pthread_create" => Call::Spawn { routine: Reg::RDX, argument: Reg::RCX },
        "thrd_create" => Call::Spawn { routine: Reg::RSI, argument: Reg::RDX },
        "malloc"
        | "calloc"
        | "realloc"
        | "reallocarray"
        | "aligned_alloc"
        | "memalign"
        | "valloc"
        | "pvalloc"
        | "cxa_allocate_exception" => Call::Allocate,
        "sched_yield" | "pthread_yield" | "thrd_yield" => Call::Yield,
        "free" | "cfree" | "free_sized" | "free_aligned_sized" => Call::Free,
        "tls_get_addr" | "errno_location" | "h_errno_location" => Call::ThreadPointer,
        "abort" | "exit" | "Exit" | "quick_exit" | "pthread_exit" | "thrd_exit" => Call::NoReturn,
        "assert_fail"
        | "assert_perror_fail"
        | "stack_chk_fail"
        | "stack_chk_fail_local"
        | "chk_fail"
        | "fortify_fail" => Call::NoReturn,
        "longjmp" | "siglongjmp" | "longjmp_chk" | "Unwind_Resume" | "clang_call_terminate" => Call::NoReturn,
        "cxa_throw"
        | "cxa_rethrow"
        | "cxa_bad_cast"
        | "cxa_bad_typeid"
        | "cxa_pure_virtual"
        | "cxa_call_unexpected"
        | "cxa_call_terminate"
        | "cxa_throw_bad_array_new_length" => Call::NoReturn,
        _ if name.starts_with("GOMP_") => Call::Exchange,
        "read"
        | "readv"
        | "write"
        | "writev"
        | "poll"
        | "ppoll"
        | "select"
        | "pselect"
        | "syscall"
        | "flock"
        | "lockf"
        | "fcntl"
        | "waitpid"
        | "sigwait"
        | "sigwaitinfo"
        | "sigtimedwait"
        | "kill"
        | "accept"
        | "accept4"
        | "connect"
        | "send"
        | "sendto"
        | "sendmsg"
        | "recv"
        | "recvfrom"
        | "recvmsg"
        | "semop"
        | "msgsnd"
        | "msgrcv"
        | "pthread_join"
        | "pthread_kill"
        | "pthread_barrier_wait"
        | "thrd_join"
        | "sem_wait"
        | "sem_timedwait"
        | "sem_trywait"
        | "sem_clockwait"
        | "eventfd_read"
        | "eventfd_write"
        | "epoll_wait"
        | "epoll_pwait" => Call::Exchange,
        _ => return None,
    })
}

/// The standard name, if this could be one of a memory or string function.
fn string_function(name: &str) -> Option<&str> {
    /// How the names of glibc's implementations go on, as in `__memmove_avx_unaligned_erms`.
    const VARIANTS: [&str; 7] = ["chk", "sse", "ssse3", "avx", "evex", "erms", "generic"];

    let bare = bare(name).trim_start_matches("explicit_");
    let (function, variant) = bare.split_once('_').filter(|_| name.starts_with("__")).unwrap_or((bare, ""));
    (variant.is_empty() || VARIANTS.iter().any(|known| variant.starts_with(known))).then_some(function)
}

fn copy(name: &str) -> Option<Call> {
    use Reg as R;
    let all = |pointer, length| Some(Span { pointer, length: Some(length), limit: None });
    let first = |pointer| Some(Span { pointer, length: None, limit: None });
    let within = |pointer, limit| Some(Span { pointer, length: None, limit: Some(limit) });
    let (writes, reads) = match string_function(name)? {
        "memcpy" | "memmove" | "mempcpy" => (all(R::RDI, R::RDX), all(R::RSI, R::RDX)),
        "bcopy" => (all(R::RSI, R::RDX), all(R::RDI, R::RDX)),
        "memset" => (all(R::RDI, R::RDX), None),
        "bzero" => (all(R::RDI, R::RSI), None),
        "memccpy" => (within(R::RDI, R::RCX), within(R::RSI, R::RCX)),
        "strcpy" | "stpcpy" => (first(R::RDI), first(R::RSI)),
        // These pad the destination with zeros.
        "strncpy" | "stpncpy" => (all(R::RDI, R::RDX), within(R::RSI, R::RDX)),
        "strlcpy" => (within(R::RDI, R::RDX), first(R::RSI)),
        // Where these write depends on the string that is there already.
        "strcat" | "strncat" => (None, first(R::RDI)),
        "sprintf" | "vsprintf" => (first(R::RDI), None),
        "snprintf" | "vsnprintf" => (within(R::RDI, R::RSI), None),
        "memcmp" | "memcmpeq" | "bcmp" | "memchr" | "strncmp" | "strncasecmp" => (None, within(R::RDI, R::RDX)),
        "strnlen" | "strndup" => (None, within(R::RDI, R::RSI)),
        "strlen" | "strcmp" | "strcasecmp" | "strchr" | "strchrnul" | "strrchr" | "rawmemchr" | "strdup"
        | "strcspn" => (None, first(R::RDI)),
        _ => return None,
    };
    Some(Call::Copy { writes, reads })
}

fn cxx(name: &str) -> Option<Call> {
    let name = name.strip_prefix("_Z")?;
    // The arguments that the standard's operators take after the first. Placement forms allocate nothing.
    let standard = |rest: &str| matches!(rest.trim_start_matches("St11align_val_t"), "" | "RKSt9nothrow_t");
    if let Some(rest) = name.strip_prefix("nwm").or_else(|| name.strip_prefix("nam")) {
        return standard(rest).then_some(Call::Allocate);
    }
    if let Some(rest) = name.strip_prefix("dlPv").or_else(|| name.strip_prefix("daPv")) {
        return standard(rest.trim_start_matches('m')).then_some(Call::Free);
    }
    // A function of `std`, or of libc++'s `std::__1`.
    let function = name.strip_prefix("St").or_else(|| name.strip_prefix("NSt3__1"))?;
    let function = function.trim_start_matches(|c: char| c.is_ascii_digit());
    let fatal = ["__throw_", "terminatev", "rethrow_exception", "__glibcxx_assert_fail", "__libcpp_verbose_abort"];
    fatal.iter().any(|start| function.starts_with(start)).then_some(Call::NoReturn)
}

fn rust(name: &str) -> Option<Call> {
    let path = if name.starts_with("__rust_") { vec![name] } else { rust_path(name)? };
    Some(match path[..] {
        [.., "__rust_alloc" | "__rust_alloc_zeroed" | "__rust_realloc"] => Call::Allocate,
        [.., "__rust_dealloc"] => Call::Free,
        ["core", "panicking", ..]
        | ["std", "panicking", "begin_panic" | "rust_panic" | "rust_panic_with_hook" | "panic_with_hook", ..]
        | ["std", "process", "abort" | "exit"]
        | ["std", "panic", "resume_unwind"]
        | ["std", "thread", "local", "panic_access_error"]
        | ["alloc", "alloc", "handle_alloc_error"]
        | ["alloc", "raw_vec", "capacity_overflow" | "handle_error"]
        | [.., "rust_begin_unwind" | "rust_panic"] => Call::NoReturn,
        ["core", .., last] if last.ends_with("_fail") || last.ends_with("_failed") || last.starts_with("panic_") => {
            Call::NoReturn
        }
        _ => return None,
    })
}

/// The leading identifiers of a free function's path, in Rust's legacy or v0 mangling.
fn rust_path(name: &str) -> Option<Vec<&str>> {
    let v0 = name.starts_with("_R");
    let mut rest = if v0 {
        // Generic arguments come after the path; each `N` and its namespace letter opens one level.
        let mut rest = name[2..].trim_start_matches('I');
        while let Some(inner) = rest.strip_prefix('N') {
            rest = inner.get(1..)?;
        }
        let root = rest.strip_prefix('C')?;
        if root.starts_with('s') { root.split_once('_')?.1 } else { root }
    } else {
        name.strip_prefix("_ZN")?
    };
    let mut path = Vec::new();
    while let Some(digits @ 1..) = rest.find(|c: char| !c.is_ascii_digit()) {
        let (length, text) = rest.split_at(digits);
        let text = text.strip_prefix('_').filter(|_| v0).unwrap_or(text);
        let (identifier, after) = text.split_at_checked(length.parse().ok()?)?;
        path.push(identifier);
        rest = after;
    }
    // Only the hash at the end tells a legacy name from a C++ one.
    (v0 || path.pop().is_some_and(|hash| hash.len() == 17 && hash.starts_with('h'))).then_some(path)
}

fn go_never_returns(name: &str) -> bool {
    let Some(function) = name.strip_prefix("runtime.") else { return false };
    // `panicCheck1` and `panicCheck2` return when all is well, and so may closures.
    let panics =
        function.starts_with("panic") && !function.starts_with("panicCheck") || function.starts_with("goPanic");
    let fatal = matches!(function, "gopanic" | "throw" | "fatal" | "fatalthrow" | "fatalpanic" | "Goexit");
    fatal || panics && !function.contains('.')
}
