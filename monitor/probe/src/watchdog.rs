//! A tiny process that disables every perf event when racewatch stops or hangs.
//!
//! Fuses bound the traps of most events, but not of inherited ones, and an armed watchpoint slows string copies
//! even if it never traps. The watchdog shares racewatch's descriptor table, has a session of its own so that
//! job control does not stop it too, and dies with racewatch.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use std::{io, ptr, thread};

use rustix::process::{self, Pid, Signal, WaitOptions};

use crate::perf;

/// racewatch must beat more often than this. Its silence is noticed after at most twice as long.
pub(crate) const PATIENCE: Duration = Duration::from_millis(400);

/// racewatch lowers its limit to this many.
pub(crate) const DESCRIPTORS: usize = 16_384;

pub(crate) struct Pulse {
    beats: AtomicU64,
    /// One bit for each descriptor that has ever been a breakpoint or a sampler.
    covered: [AtomicU64; DESCRIPTORS / 64],
}

impl Pulse {
    pub fn beat(&self) {
        self.beats.fetch_add(1, Relaxed);
    }

    /// To be called before the event is enabled.
    pub fn cover(&self, descriptor: RawFd) {
        self.covered[descriptor as usize / 64].fetch_or(1 << (descriptor % 64), Relaxed);
    }
}

pub(crate) struct Watchdog {
    pid: Pid,
    pub pulse: &'static Pulse,
}

impl Watchdog {
    pub fn start() -> io::Result<Self> {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED | libc::MAP_ANONYMOUS);
        // SAFETY: a fresh anonymous mapping overlaps nothing.
        let page = unsafe { libc::mmap(ptr::null_mut(), size_of::<Pulse>(), protection, flags, -1, 0) };
        if page == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the page is zeroed, which is a valid Pulse, and is never unmapped.
        let pulse: &Pulse = unsafe { &*page.cast() };
        let parent = process::getpid();
        // SAFETY: this is a fork that shares descriptors. The child takes no lock, allocates nothing and never returns.
        match unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_FILES | libc::SIGCHLD, 0, 0, 0, 0) } {
            0 => guard(parent, pulse),
            pid => Ok(Self { pid: Pid::from_raw(pid.max(0) as i32).ok_or_else(io::Error::last_os_error)?, pulse }),
        }
    }
}

fn guard(parent: Pid, pulse: &Pulse) -> ! {
    let _ = process::setsid();
    let _ = rustix::thread::set_name(c"rw-watchdog");
    let _ = process::set_parent_process_death_signal(Some(Signal::KILL));
    let mut last = u64::MAX;
    while process::getppid() == Some(parent) {
        let beats = pulse.beats.load(Relaxed);
        if beats == last {
            let is_covered = |&fd: &usize| pulse.covered[fd / 64].load(Relaxed) >> (fd % 64) & 1 == 1;
            (0..DESCRIPTORS).filter(is_covered).for_each(|fd| perf::disable(fd as RawFd));
        }
        last = beats;
        thread::sleep(PATIENCE);
    }
    // SAFETY: ends this process without running racewatch's exit handlers a second time.
    unsafe { libc::_exit(0) }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        let _ = process::kill_process(self.pid, Signal::KILL);
        let _ = process::waitpid(Some(self.pid), WaitOptions::empty());
    }
}
