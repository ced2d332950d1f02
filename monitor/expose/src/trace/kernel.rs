//! ptrace and waiting. A request fails only if the thread has been killed meanwhile, and then its end is reported
//! anyway, so most results are of no interest.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ffi::{c_int, c_uint};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;
use std::{io, mem, ptr};

pub use libc::user_regs_struct as Regs;
use racewatch_model::{Pid, Registers, Tid};

/// If racewatch dies, the kernel kills all that it traces: nothing stays behind, stopped or with breakpoints in it.
const OPTIONS: c_int = libc::PTRACE_O_EXITKILL
    | libc::PTRACE_O_TRACECLONE
    | libc::PTRACE_O_TRACEFORK
    | libc::PTRACE_O_TRACEVFORK
    | libc::PTRACE_O_TRACEEXEC;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    Ended(ExitStatus),
    Signal(c_int),
    /// It has made a thread or a process. `shares_memory` is sure only of `vfork`.
    Started {
        child: Tid,
        shares_memory: bool,
    },
    /// The thread had this id before the call.
    Executed {
        former: Tid,
    },
    /// It is new, or was asked to stop.
    Interrupted,
    GroupStop,
}

fn ptrace(request: c_uint, tid: Tid, address: usize, data: usize) -> io::Result<()> {
    // SAFETY: callers pass either plain numbers or the address of a buffer of the size that the request uses.
    let result = unsafe { libc::ptrace(request as _, tid.0, address, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

pub fn seize(pid: Pid) -> io::Result<()> {
    ptrace(libc::PTRACE_SEIZE, Tid(pid.0), 0, OPTIONS as usize)
}

pub fn resume(tid: Tid, signal: c_int) {
    let _ = ptrace(libc::PTRACE_CONT, tid, 0, signal as usize);
}

pub fn step(tid: Tid, signal: c_int) {
    let _ = ptrace(libc::PTRACE_SINGLESTEP, tid, 0, signal as usize);
}

/// Leaves a thread in its group stop, until SIGCONT.
pub fn listen(tid: Tid) {
    let _ = ptrace(libc::PTRACE_LISTEN, tid, 0, 0);
}

pub fn interrupt(tid: Tid) {
    let _ = ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0);
}

pub fn detach(tid: Tid) {
    let _ = ptrace(libc::PTRACE_DETACH, tid, 0, 0);
}

/// None unless the thread is stopped.
pub fn regs(tid: Tid) -> Option<Regs> {
    // SAFETY: the structure holds only integers.
    let mut regs: Regs = unsafe { mem::zeroed() };
    ptrace(libc::PTRACE_GETREGS, tid, 0, ptr::from_mut(&mut regs) as usize).ok().map(|()| regs)
}

pub fn set_regs(tid: Tid, regs: &Regs) {
    let _ = ptrace(libc::PTRACE_SETREGS, tid, 0, ptr::from_ref(regs) as usize);
}

/// Sets the signals that a stopped thread blocks, and returns those that it blocked before.
pub fn swap_signal_mask(tid: Tid, mask: u64) -> u64 {
    let mut old = 0u64;
    let _ = ptrace(libc::PTRACE_GETSIGMASK, tid, size_of::<u64>(), ptr::from_mut(&mut old) as usize);
    let _ = ptrace(libc::PTRACE_SETSIGMASK, tid, size_of::<u64>(), ptr::from_ref(&mask) as usize);
    old
}

pub fn registers(r: &Regs) -> Registers {
    let general =
        [r.rax, r.rcx, r.rdx, r.rbx, r.rsp, r.rbp, r.rsi, r.rdi, r.r8, r.r9, r.r10, r.r11, r.r12, r.r13, r.r14, r.r15];
    Registers { general, ip: r.rip, flags: r.eflags, fs_base: r.fs_base }
}

pub fn kill(pid: Pid, signal: c_int) {
    // SAFETY: the call takes numbers. The process is traced and not yet reaped, so its id is still its own.
    unsafe { libc::kill(pid.0 as i32, signal) };
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: all-zero bytes are the empty set, and the call only adds to it.
    unsafe {
        let mut set = mem::zeroed();
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}

/// The events of all traced threads, and the signals that ask racewatch to end.
pub struct Events {
    queue: VecDeque<(Tid, Event)>,
    awaited: libc::sigset_t,
    /// What was blocked before, which the command is to inherit.
    pub(super) inherited: libc::sigset_t,
}

impl Events {
    /// Blocks the signals, so it must come before any other thread is started.
    pub fn new() -> Self {
        let mut signals = vec![libc::SIGCHLD, libc::SIGINT, libc::SIGTERM, libc::SIGHUP];
        signals.retain(|&signal| signal != libc::SIGHUP || !racewatch_probe::signals::is_ignored(signal));
        let (awaited, mut inherited) = (set_of(&signals), set_of(&[]));
        // SAFETY: the calls read and write only the two sets. An ignored SIGCHLD would not be sent for stops.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_BLOCK, &awaited, &mut inherited);
        }
        Self { queue: VecDeque::new(), awaited, inherited }
    }

    fn collect(&mut self, options: c_int) -> bool {
        let mut status = 0;
        // SAFETY: the call writes only `status`.
        let tid = unsafe { libc::waitpid(-1, &mut status, options | libc::__WALL) };
        if tid > 0 {
            self.queue.push_back((Tid(tid as u32), decode(Tid(tid as u32), status)));
        }
        tid > 0
    }

    /// The kernel would report a busy thread again and again, so all that are ready are served before any is asked anew.
    pub fn next(&mut self) -> Option<(Tid, Event)> {
        if self.queue.is_empty() {
            while self.collect(libc::WNOHANG) {}
        }
        self.queue.pop_front()
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty()
    }

    /// Waits for the next event of one thread, and keeps the others' for later. None if the thread has ended.
    pub fn next_of(&mut self, tid: Tid) -> Option<Event> {
        while self.collect(0) {
            match self.queue.back() {
                Some(&(of, Event::Ended(_) | Event::Executed { .. })) if of == tid => break,
                Some(&(of, _)) if of == tid => return self.queue.pop_back().map(|(_, event)| event),
                _ => {}
            }
        }
        None
    }

    /// Sleeps until there may be an event. A signal that asks racewatch to end is returned, with whether it came from
    /// a terminal, which sends it to the command too.
    pub fn wait(&self, longest: Duration) -> Option<(c_int, bool)> {
        let timeout = libc::timespec { tv_sec: longest.as_secs() as _, tv_nsec: longest.subsec_nanos().into() };
        // SAFETY: all-zero bytes are a `siginfo_t`, and the call writes nothing else.
        let (signal, code) = unsafe {
            let mut info: libc::siginfo_t = mem::zeroed();
            (libc::sigtimedwait(&self.awaited, &mut info, &timeout), info.si_code)
        };
        (signal > 0 && signal != libc::SIGCHLD).then_some((signal, code == libc::SI_KERNEL))
    }
}

fn decode(tid: Tid, status: c_int) -> Event {
    if !libc::WIFSTOPPED(status) {
        return Event::Ended(ExitStatus::from_raw(status));
    }
    let message = || {
        let mut message = 0u64;
        let _ = ptrace(libc::PTRACE_GETEVENTMSG, tid, 0, ptr::from_mut(&mut message) as usize);
        Tid(message as u32)
    };
    match (status >> 16, libc::WSTOPSIG(status)) {
        (0, signal) => Event::Signal(signal),
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Event::Interrupted,
        (libc::PTRACE_EVENT_STOP, _) => Event::GroupStop,
        (libc::PTRACE_EVENT_EXEC, _) => Event::Executed { former: message() },
        (event, _) => Event::Started { child: message(), shares_memory: event == libc::PTRACE_EVENT_VFORK },
    }
}
