//! A hold from the rare side, when the held code moves between threads as a goroutine does.
#![allow(unsafe_code)]

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU8, AtomicU32, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use racewatch_model::report::Action;
use racewatch_model::*;
use racewatch_probe::{Kernel, Record};

static WATCHED: AtomicU8 = AtomicU8::new(0);

extern "C" fn before() {
    black_box(1);
}

extern "C" fn write() {
    WATCHED.store(1, Relaxed);
}

extern "C" fn after() {
    black_box(2);
}

fn call_on(top: usize, function: extern "C" fn()) {
    // SAFETY: `top` ends an aligned stack that no other thread is on, and r12 survives the call.
    unsafe {
        std::arch::asm!("mov r12, rsp", "mov rsp, rdi", "call rsi", "mov rsp, r12",
            in("rdi") top, in("rsi") function, out("r12") _, clobber_abi("C"));
    }
}

fn watch(held: Tid, other: Tid) -> Watch {
    let site = |function: extern "C" fn()| Site { module: ModuleId(0), address: FileAddr(function as usize as u64) };
    let (displacement, length) = (WATCHED.as_ptr() as u64, Length::Bytes(1));
    let operand = Operand::at(None, displacement, length);
    let next = Some(site(after).address);
    let access = Access { site: site(before), action: Action::Write, operand, form: Form::Plain, stored: None, next };
    let probe =
        |aim, tid| Probe { aim, threads: vec![Thread { pid: Pid(std::process::id()), tid }], inherited: vec![] };
    let probes = vec![
        probe(Aim::Herald(Approach { at: access.site, operand, access }), held),
        probe(Aim::Echo { access, stop: Stop::Before, patience: Duration::ZERO }, held),
        probe(Aim::Data { address: Addr(displacement), writes_only: true, hold_after: None }, other),
    ];
    Watch { id: WatchId(1), probes, window: Duration::from_secs(100), traps: 32, holds: 1, seeds: 0 }
}

/// This thread passes the herald and the echo on one stack, and in between another thread writes on the other.
fn collides(kernel: &Kernel, ours: usize, theirs: usize) -> bool {
    let own_tid = || rustix::thread::gettid().as_raw_pid() as u32;
    let (other, step) = (AtomicU32::new(0), Barrier::new(2));
    thread::scope(|scope| {
        scope.spawn(|| {
            other.store(own_tid(), Relaxed);
            (0..2).for_each(|_| _ = step.wait());
            call_on(theirs, write);
            step.wait();
        });
        step.wait();
        kernel.arm(&watch(Tid(own_tid()), Tid(other.load(Relaxed))), &|_, _| Some(0)).unwrap();
        call_on(ours, before);
        (0..2).for_each(|_| _ = step.wait());
        call_on(ours, after);
    });
    kernel.disarm(WatchId(1));
    kernel.records().iter().any(|record| matches!(record, Record::Hit(hit) if hit.held && hit.collision.is_some()))
}

#[test]
#[ignore = "needs root"]
fn code_that_moves_to_another_thread_does_not_collide_with_itself() {
    let (kernel, mut stacks) = (Kernel::start().unwrap(), [vec![0u128; 4096], vec![0u128; 4096]]);
    let [one, another] = stacks.each_mut().map(|stack| stack.as_mut_ptr_range().end as usize);
    // On a busy machine the hold may be over before the write.
    assert!((0..2000).any(|_| collides(&kernel, one, another)));
    assert!(!(0..50).any(|_| collides(&kernel, one, one)));
}
