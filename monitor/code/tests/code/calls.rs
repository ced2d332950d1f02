use racewatch_code::calls::{Call, Span, classify};
use racewatch_model::Reg;

fn assert_all(expected: Option<Call>, names: &str) {
    for name in names.split_whitespace() {
        assert_eq!(classify(name), expected, "{name}");
    }
}

#[test]
fn locks() {
    let lock = |shared, may_fail| Some(Call::Lock { shared, may_fail });
    assert_all(lock(false, false), "pthread_mutex_lock ___pthread_mutex_lock pthread_rwlock_wrlock mtx_lock");
    assert_all(lock(false, true), "pthread_spin_trylock pthread_mutex_clocklock mtx_timedlock");
    assert_all(lock(true, false), "pthread_rwlock_rdlock");
    assert_all(lock(true, true), "pthread_rwlock_tryrdlock pthread_rwlock_timedrdlock");
    assert_all(Some(Call::Unlock), "__GI___pthread_mutex_unlock pthread_rwlock_unlock mtx_unlock");
    assert_all(Some(Call::Wait), "pthread_cond_timedwait cnd_wait");
}

#[test]
fn copies() {
    let all = |pointer| Some(Span { pointer, length: Some(Reg::RDX), limit: None });
    let within = |limit| Some(Span { pointer: Reg::RDI, length: None, limit: Some(limit) });
    let copy = |writes, reads| Some(Call::Copy { writes, reads });
    assert_all(
        copy(all(Reg::RDI), all(Reg::RSI)),
        "memcpy __memcpy_chk __memmove_avx_unaligned_erms __mempcpy_chk_erms",
    );
    assert_all(copy(within(Reg::RSI), None), "snprintf __vsnprintf_chk");
    assert_all(copy(None, within(Reg::RDX)), "bcmp __memcmp_evex_movbe __strncmp_sse42");
}

#[test]
fn allocation() {
    assert_all(Some(Call::Allocate), "__libc_malloc _Znwm _ZnamSt11align_val_tRKSt9nothrow_t __rust_alloc");
    assert_all(Some(Call::Allocate), "_RNvCs1a2B_7___rustc19___rust_alloc_zeroed");
    assert_all(Some(Call::Free), "free _ZdlPvm _ZdaPv _RNvCs1a2B_7___rustc14___rust_dealloc");
    assert_all(Some(Call::ThreadPointer), "__tls_get_addr __errno_location");
}

#[test]
fn calls_that_never_return() {
    assert_all(Some(Call::NoReturn), "_exit __stack_chk_fail _Unwind_Resume _ZSt20__throw_system_errori __longjmp_chk");
    assert_all(
        Some(Call::NoReturn),
        "_ZN4core6option13unwrap_failed17h0123456789abcdefE _RNvNtCs9z_4core9panicking9panic_fmt",
    );
    assert_all(Some(Call::NoReturn), "runtime.panicIndex runtime.gopanic runtime.throw");
}

#[test]
fn lookalikes_are_unknown() {
    assert_all(None, "pthread_mutex_init memcpy_to_user __memcpy_ifunc free_list _ZnwmPv _ZdlPvS_ runtime.panicCheck1");
    assert_all(None, "runtime.mallocgc _ZN4core9panicking5checkEv __rust_alloc_error_handler_should_panic");
}

#[test]
fn mangled_fragments_never_panic() {
    let pieces = ["_R", "_ZN", "N", "I", "C", "s", "_", "4core", "0", "99999999999999999999", "é", "1", "17h", "St"];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..50_000 {
        classify(&(0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>());
    }
}
