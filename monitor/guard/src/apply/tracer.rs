//! Stops threads with ptrace, in such a way that the death of racewatch at any instant lets them go on unharmed.
//!
//! All tracing is done by a thread of its own, and that thread's exit is the one way in which tracees are released. The
//! kernel does the same when racewatch is killed. A stop is looked at but never consumed (`WNOWAIT`), so a signal that a
//! thread was about to take is still delivered then.
#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{c_long, c_uint};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{fs, io, mem, ptr, thread};

use libc::user_regs_struct;
use racewatch_model::{Pid, Tid};

use crate::Error;

/// The other threads stand still meanwhile.
const STOP_PATIENCE: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_micros(10);
const SUPERVISION: Duration = Duration::from_millis(50);
const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;
/// Makes the kernel run a system call again, unless a signal handler comes first.
const ERESTARTNOHAND: i64 = 514;

/// Calls that fail with EINTR at a mere stop (see signal(7)), and have done nothing when they do.
const INTERRUPTED_BY_STOPS: [c_long; 21] = {
    use libc::*;
    [
        SYS_epoll_wait,
        SYS_epoll_pwait,
        SYS_epoll_pwait2,
        SYS_rt_sigtimedwait,
        SYS_semop,
        SYS_semtimedop,
        SYS_io_getevents,
        SYS_io_uring_enter,
        SYS_read,
        SYS_readv,
        SYS_write,
        SYS_writev,
        SYS_accept,
        SYS_accept4,
        SYS_connect,
        SYS_recvfrom,
        SYS_recvmsg,
        SYS_recvmmsg,
        SYS_sendto,
        SYS_sendmsg,
        SYS_sendmmsg,
    ]
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// At racewatch's request.
    Interrupt,
    /// The whole process is stopped by a signal.
    Group,
    Syscall,
    /// The thread is about to take this signal.
    Signal(i32),
}

pub struct Tracee {
    pub tid: Tid,
    pub stop: Stop,
    pub regs: user_regs_struct,
}

fn ptrace(request: c_uint, tid: Tid, address: usize, data: usize) -> io::Result<c_long> {
    // SAFETY: callers pass either plain numbers or the address of a buffer of the size that the request fills.
    let result = unsafe { libc::ptrace(request as _, tid.0, address, data) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn waitid(tid: Tid, options: i32) -> io::Result<Option<(i32, i32)>> {
    // SAFETY: all-zero bytes are a `siginfo_t`, and the kernel fills in the fields of a child's change of state.
    unsafe {
        let mut info: libc::siginfo_t = mem::zeroed();
        if libc::waitid(libc::P_PID, tid.0, &mut info, options | libc::WEXITED | libc::__WALL) != 0 {
            return Err(io::Error::last_os_error());
        }
        Ok((info.si_pid() != 0).then(|| (info.si_code, info.si_status())))
    }
}

impl Tracee {
    /// `None` if the thread has exited. With no deadline, this sleeps instead of polling.
    pub fn await_stop(tid: Tid, deadline: Option<Instant>) -> Result<Option<Self>, Error> {
        let options = libc::WSTOPPED | libc::WNOWAIT | deadline.map_or(0, |_| libc::WNOHANG);
        let status = loop {
            match waitid(tid, options) {
                Ok(Some((libc::CLD_TRAPPED, status))) => break status,
                Ok(None) if deadline.is_some_and(|deadline| Instant::now() > deadline) => {
                    return if is_dead(tid) { Ok(None) } else { Err(Error::WouldNotStop(tid)) };
                }
                Ok(None) => thread::sleep(POLL),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                _ => return Ok(None),
            }
        };
        let stop = match (status >> 8, status & 0xff) {
            (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Interrupt,
            (libc::PTRACE_EVENT_STOP, _) => Stop::Group,
            (_, signal) if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
            (_, signal) => Stop::Signal(signal),
        };
        // SAFETY: the structure holds only integers.
        let mut regs: user_regs_struct = unsafe { mem::zeroed() };
        let read = ptrace(libc::PTRACE_GETREGS, tid, 0, ptr::from_mut(&mut regs) as usize);
        Ok(read.ok().map(|_| Self { tid, stop, regs }))
    }

    pub fn set_regs(&mut self, regs: user_regs_struct) -> Result<(), Error> {
        ptrace(libc::PTRACE_SETREGS, self.tid, 0, ptr::from_ref(&regs) as usize).map_err(|_| Error::Exited)?;
        self.regs = regs;
        Ok(())
    }

    /// Lets the thread run until it enters or leaves a system call, or stops for another reason.
    pub fn run_to_syscall(&mut self, patience: Option<Duration>) -> Result<(), Error> {
        ptrace(libc::PTRACE_SYSCALL, self.tid, 0, 0).map_err(|_| Error::Exited)?;
        *self = Self::await_stop(self.tid, patience.map(|it| Instant::now() + it))?.ok_or(Error::Exited)?;
        Ok(())
    }

    /// Undoes the entry into a system call, so that the thread makes it afresh when it goes on.
    pub fn put_off_syscall(&mut self) -> Result<(), Error> {
        // A seccomp filter sees what is called instead. One that lets a loader work allows `close`.
        let entry = self.regs;
        self.set_regs(user_regs_struct { orig_rax: libc::SYS_close as u64, rdi: !0, ..entry })?;
        self.run_to_syscall(None)?;
        self.set_regs(user_regs_struct { rip: entry.rip.wrapping_sub(2), rax: entry.orig_rax, orig_rax: !0, ..entry })
    }

    /// Takes over a command that was started by [`trace_from_start`], at its first instruction.
    pub fn at_start(pid: Pid) -> Result<Self, Error> {
        let tracee = Self::await_stop(Tid(pid.0), None)?.ok_or(Error::Exited)?;
        if tracee.stop != Stop::Signal(libc::SIGTRAP) {
            return Ok(tracee);
        }
        // Consuming this stop discards the SIGTRAP by which the kernel announces the exec.
        waitid(tracee.tid, libc::WSTOPPED).map_err(|_| Error::Exited)?;
        let options = libc::PTRACE_O_TRACESYSGOOD as usize;
        ptrace(libc::PTRACE_SETOPTIONS, tracee.tid, 0, options).map_err(|_| Error::Exited)?;
        Ok(Self { stop: Stop::Interrupt, ..tracee })
    }

    /// The programs of the thread's seccomp filters.
    pub fn seccomp_filters(&self) -> io::Result<Vec<Vec<libc::sock_filter>>> {
        let mut filters = Vec::new();
        loop {
            let blank = libc::sock_filter { code: 0, jt: 0, jf: 0, k: 0 };
            let mut program = vec![blank; libc::BPF_MAXINSNS as usize];
            match ptrace(PTRACE_SECCOMP_GET_FILTER, self.tid, filters.len(), program.as_mut_ptr() as usize) {
                Ok(length) => program.truncate(length as usize),
                Err(error) if error.raw_os_error() == Some(libc::ENOENT) => return Ok(filters),
                Err(error) => return Err(error),
            }
            filters.push(program);
        }
    }

    fn hide_interruption(&mut self) -> Result<(), Error> {
        uninterrupted(&self.regs).filter(|_| self.stop != Stop::Group).map_or(Ok(()), |regs| self.set_regs(regs))
    }
}

/// For a thread whose system call has failed only because it is traced, the registers with which it makes it again.
pub fn uninterrupted(regs: &user_regs_struct) -> Option<user_regs_struct> {
    let was_cut_short =
        regs.rax as i64 == -i64::from(libc::EINTR) && INTERRUPTED_BY_STOPS.contains(&(regs.orig_rax as i64));
    was_cut_short.then_some(user_regs_struct { rax: -ERESTARTNOHAND as u64, ..*regs })
}

pub fn trace_from_start(command: &mut Command) {
    // SAFETY: the closure makes one system call, and touches no memory.
    unsafe { command.pre_exec(|| ptrace(libc::PTRACE_TRACEME, Tid(0), 0, 0).map(drop)) };
}

pub fn threads(pid: Pid) -> Vec<Tid> {
    let entries = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok().map(Tid)).collect()
}

fn is_dead(tid: Tid) -> bool {
    let stat = procfs::process::Process::new(tid.0 as i32).and_then(|thread| thread.stat());
    stat.map_or(true, |stat| matches!(stat.state, 'Z' | 'X'))
}

/// Stops every thread, those that are born meanwhile too.
pub fn stop_all(pid: Pid) -> Result<Vec<Tracee>, Error> {
    let deadline = Instant::now() + STOP_PATIENCE;
    let (mut seen, mut stopped) = (BTreeSet::new(), Vec::new());
    loop {
        let mut new: Vec<Tid> = threads(pid).into_iter().filter(|&tid| seen.insert(tid)).collect();
        // A listing can skip a thread when another exits, so the kernel's count has the last word.
        let is_whole = || {
            racewatch_probe::status(Tid(pid.0))
                .ok()
                .is_none_or(|status| status.threads as usize <= stopped.len() + usize::from(is_dead(Tid(pid.0))))
        };
        if new.is_empty() && is_whole() {
            return if stopped.is_empty() { Err(Error::Exited) } else { Ok(stopped) };
        } else if Instant::now() > deadline {
            return Err(Error::Restless);
        } else if new.is_empty() {
            thread::sleep(POLL);
        }
        let mut failure = None;
        new.retain(|&tid| match ptrace(libc::PTRACE_SEIZE, tid, 0, libc::PTRACE_O_TRACESYSGOOD as usize) {
            Ok(_) => true,
            Err(_) if is_dead(tid) => false,
            Err(error) => {
                let tracer =
                    racewatch_probe::status(tid).ok().map(|status| status.tracerpid).filter(|&tracer| tracer != 0);
                failure = Some(tracer.map_or(Error::doing("trace the process (run as root)")(error), Error::Traced));
                false
            }
        });
        failure.map_or(Ok(()), Err)?;
        new.retain(|&tid| ptrace(libc::PTRACE_INTERRUPT, tid, 0, 0).is_ok());
        // Even if one will not stop, the others must have their interruption hidden.
        let mut outcome = Ok(());
        for tid in new {
            match Tracee::await_stop(tid, Some(deadline)) {
                Ok(Some(mut tracee)) => {
                    outcome = outcome.and(tracee.hide_interruption());
                    stopped.push(tracee);
                }
                Ok(None) if tid.0 != pid.0 => drop(waitid(tid, libc::WNOHANG)),
                Ok(None) => {}
                Err(error) => outcome = Err(error),
            }
        }
        outcome?;
    }
}

/// Lets this thread run ahead of the threads that it wakes, so that the pause is short. Without the right to, it is longer.
pub fn hurry() {
    let priority = libc::sched_param { sched_priority: 1 };
    // SAFETY: the call only reads the structure.
    unsafe { libc::pthread_setschedparam(libc::pthread_self(), libc::SCHED_FIFO, &priority) };
}

/// Runs `work` on a thread of its own. When this returns, whatever it traced runs again.
pub fn trace<T: Send>(pid: Option<Pid>, work: impl FnOnce() -> T + Send) -> T {
    let (send, receive) = mpsc::channel();
    let (result, tracer) = thread::scope(|scope| {
        let tracer = scope.spawn(move || {
            let _done: mpsc::Sender<()> = send;
            // SAFETY: the call has no arguments and cannot fail.
            (work(), unsafe { libc::gettid() })
        });
        // A thread that calls exec waits until the tracer has reaped the others, while the tracer waits for the exec.
        while receive.recv_timeout(SUPERVISION) == Err(RecvTimeoutError::Timeout) {
            let others = pid.into_iter().flat_map(|pid| threads(pid).into_iter().filter(move |tid| tid.0 != pid.0));
            others.filter(|&tid| is_dead(tid)).for_each(|tid| drop(waitid(tid, libc::WNOHANG)));
        }
        tracer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    // A thread counts as joined before the kernel has released its tracees.
    while fs::exists(format!("/proc/self/task/{tracer}")).unwrap_or(false) {
        thread::sleep(POLL);
    }
    result
}
