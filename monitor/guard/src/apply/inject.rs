//! Makes a stopped thread run a system call, such that it finds its own way back if racewatch dies meanwhile.

use std::time::Duration;

use libc::user_regs_struct;

use super::target::Memory;
use super::tracer::{Stop, Tracee};
use crate::Error;

/// `syscall`; pops of rdi, rsi, rdx, r10, r8, r9, rcx, r11 and rax; `ret` past the red zone.
pub const BOOTSTRAP: [u8; 18] =
    [0x0f, 0x05, 0x5f, 0x5e, 0x5a, 0x41, 0x5a, 0x41, 0x58, 0x41, 0x59, 0x59, 0x41, 0x5b, 0x58, 0xc2, 0x80, 0x00];
const RED_ZONE: u64 = 128;
const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
pub struct Syscall {
    pub name: &'static str,
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Syscall {
    pub fn map(at: u64, bytes: u64, protection: i32) -> Self {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        Self { name: "mmap", number: libc::SYS_mmap, arguments: [at, bytes, protection as u64, flags as u64, !0, 0] }
    }

    pub fn wipe_on_fork(at: u64, bytes: u64) -> Self {
        Self {
            name: "madvise",
            number: libc::SYS_madvise,
            arguments: [at, bytes, libc::MADV_WIPEONFORK as u64, 0, 0, 0],
        }
    }

    pub fn unmap(at: u64, bytes: u64) -> Self {
        Self { name: "munmap", number: libc::SYS_munmap, arguments: [at, bytes, 0, 0, 0, 0] }
    }

    /// The calls that the lock at `at` makes.
    pub fn futexes(at: u64) -> [Self; 2] {
        [libc::FUTEX_WAIT, libc::FUTEX_WAKE].map(|operation| {
            let arguments = [at, (operation | libc::FUTEX_PRIVATE_FLAG) as u64, 1, at, 0, 0];
            Self { name: "futex", number: libc::SYS_futex, arguments }
        })
    }
}

/// `rip` and `rax` as the kernel would set them to restart the call that the thread was stopped in.
fn resumption(regs: &user_regs_struct) -> (u64, u64) {
    match regs.rax as i64 {
        _ if (regs.orig_rax as i64) < 0 => (regs.rip, regs.rax),
        -514..=-512 => (regs.rip.wrapping_sub(2), regs.orig_rax),
        -516 => (regs.rip.wrapping_sub(2), libc::SYS_restart_syscall as u64),
        _ => (regs.rip, regs.rax),
    }
}

/// Whether the call was made. It is not if the thread gets a signal first, which it then keeps for later.
fn run(thread: &mut Tracee, memory: &Memory, bootstrap: u64, call: &Syscall) -> Result<bool, Error> {
    let own = thread.regs;
    let (rip, rax) = resumption(&own);
    let saved = [own.rdi, own.rsi, own.rdx, own.r10, own.r8, own.r9, own.rcx, own.r11, rax, rip];
    let rsp = own.rsp.wrapping_sub(RED_ZONE + size_of_val(&saved) as u64);
    memory.write(rsp, saved.map(u64::to_le_bytes).as_flattened())?;
    let [rdi, rsi, rdx, r10, r8, r9] = call.arguments;
    let rax = call.number as u64;
    thread.set_regs(user_regs_struct { rip: bootstrap, rsp, rax, orig_rax: !0, rdi, rsi, rdx, r10, r8, r9, ..own })?;
    let mut syscall_stops = 0;
    while syscall_stops < 2 && !matches!(thread.stop, Stop::Signal(_)) {
        thread.run_to_syscall(Some(PATIENCE))?;
        syscall_stops += u32::from(thread.stop == Stop::Syscall);
    }
    let result = thread.regs.rax as i64;
    thread.set_regs(own)?;
    match result {
        -4095..0 if syscall_stops == 2 => {
            Err(Error::doing("change the process's mappings")(std::io::Error::from_raw_os_error(-result as i32)))
        }
        _ => Ok(syscall_stops == 2),
    }
}

/// Makes `calls` in order, until one fails. `slack` is executable memory that the program does not use.
pub fn run_all(threads: &mut [Tracee], memory: &Memory, slack: u64, calls: &[Syscall]) -> Result<(), Error> {
    if calls.is_empty() {
        return Ok(());
    }
    let original = memory.read(slack, BOOTSTRAP.len())?;
    memory.write(slack, &BOOTSTRAP)?;
    let outcome = calls.iter().try_for_each(|call| {
        for thread in threads.iter_mut().filter(|thread| !matches!(thread.stop, Stop::Signal(_))) {
            if run(thread, memory, slack, call)? {
                return Ok(());
            }
        }
        Err(Error::Restless)
    });
    // A thread that has not come back still needs the code.
    let is_in_use = |thread: &Tracee| (slack..slack + BOOTSTRAP.len() as u64).contains(&thread.regs.rip);
    if !threads.iter().any(is_in_use) {
        memory.write(slack, &original)?;
    }
    outcome
}
