//! A target, as seen through `/proc`: its memory map, its files and its memory. All access is read-only.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use procfs::FromBufRead;
use procfs::process::{StatFlags, Status};
use racewatch_model::{Addr, Mapping, Pid, Tid};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags, ResolveFlags};
use rustix::process::PidfdFlags;

use crate::{Error, maps};

const PAGE: u64 = 4096;

pub struct Process {
    pub pid: Pid,
    pidfd: OwnedFd,
    /// A living thread. Once the main thread has exited, `/proc/PID` shows no memory any more.
    through: AtomicU32,
}

impl Process {
    /// Opens a process that racewatch can watch, or says why it cannot.
    pub fn open(pid: Pid) -> Result<Self, Error> {
        let raw =
            i32::try_from(pid.0).ok().and_then(rustix::process::Pid::from_raw).ok_or(Error::NoSuchProcess(pid))?;
        let entry = procfs::process::Process::new(raw.as_raw_pid()).map_err(|_| Error::NoSuchProcess(pid))?;
        let stat = entry.stat().map_err(|_| Error::NoSuchProcess(pid))?;
        if stat.flags & StatFlags::PF_KTHREAD.bits() != 0 {
            return Err(Error::KernelThread(pid));
        }
        let pidfd =
            rustix::process::pidfd_open(raw, PidfdFlags::empty()).map_err(|errno| match status(Tid(pid.0)) {
                Ok(status) if status.tgid != status.pid => {
                    Error::IsThread { thread: pid, process: Pid(status.tgid as u32) }
                }
                Ok(_) => Error::doing("open the process")(errno),
                Err(_) => Error::NoSuchProcess(pid),
            })?;
        if pid.0 == std::process::id() {
            return Err(Error::Itself(pid));
        }
        let process = Self { pid, pidfd, through: AtomicU32::new(pid.0) };
        for task in entry.tasks().into_iter().flatten().flatten() {
            process.look_through(Tid(task.tid as u32));
            let mut identity = [0; 5];
            match File::open(process.path("exe")).and_then(|exe| exe.read_exact_at(&mut identity, 0)) {
                Ok(()) if identity == *b"\x7fELF\x01" => return Err(Error::ThirtyTwoBit(pid)),
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                result => return result.map(|()| process).map_err(Error::doing("read the process's executable")),
            }
        }
        Err(Error::Zombie(pid))
    }

    pub fn look_through(&self, living: Tid) {
        self.through.store(living.0, Relaxed);
    }

    fn path(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.through.load(Relaxed)).into()
    }

    /// The root directory of the process, whichever mount namespace it is in.
    pub fn root(&self) -> io::Result<OwnedFd> {
        Ok(rustix::fs::open(self.path("root"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
    }

    /// The one whose permissions it has.
    pub fn user(&self) -> io::Result<u32> {
        Ok(status(Tid(self.through.load(Relaxed)))?.euid)
    }

    pub fn executable(&self) -> io::Result<PathBuf> {
        fs::read_link(self.path("exe"))
    }

    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        Ok(maps::parse(&fs::read(self.path("maps"))?))
    }

    /// The very file that is mapped, even if it has been deleted or replaced since.
    pub fn mapped_file(&self, mapping: &Mapping) -> io::Result<File> {
        let link = self.path(&format!("map_files/{:x}-{:x}", mapping.range.start.0, mapping.range.end.0));
        let locate = OFlags::PATH | OFlags::CLOEXEC;
        // Following `map_files` takes CAP_CHECKPOINT_RESTORE. Without it the path serves, while it names the same file.
        let found = rustix::fs::open(link, locate, Mode::empty()).or_else(|_| {
            let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_SYMLINKS;
            let file = rustix::fs::openat2(self.root()?, &mapping.path, locate, Mode::empty(), resolve)?;
            if rustix::fs::fstat(&file)?.st_ino == mapping.inode {
                Ok(file)
            } else {
                Err(io::Error::other("it has been replaced"))
            }
        })?;
        // Merely opening a device can have effects, and opening a file would wait for whoever holds a lease on it.
        let reopen = format!("/proc/self/fd/{}", found.as_raw_fd());
        if fs::metadata(&reopen)?.is_file() {
            File::options().read(true).custom_flags(libc::O_NONBLOCK).open(reopen)
        } else {
            Err(io::Error::other("not a regular file"))
        }
    }

    /// Fills `buffer` from the process's memory. False if any of it is unmapped.
    pub fn read(&self, address: Addr, buffer: &mut [u8]) -> bool {
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address.0 as _, iov_len: buffer.len() };
        // SAFETY: the kernel writes to `buffer` alone, and checks the remote range itself.
        let read = unsafe { libc::process_vm_readv(self.through.load(Relaxed) as i32, &local, 1, &remote, 1, 0) };
        read == buffer.len() as isize
    }

    /// Whether the page is in memory, so that reading it makes the kernel neither load nor allocate it.
    pub fn is_resident(&self, address: Addr) -> bool {
        let mut entry = [0; 8];
        let read = File::open(self.path("pagemap")).and_then(|map| map.read_exact_at(&mut entry, address.0 / PAGE * 8));
        read.is_ok() && u64::from_ne_bytes(entry) >> 63 == 1
    }

    /// The CPU time of all its threads, past and present.
    pub fn cpu_time(&self) -> Option<Duration> {
        let mut clock = 0;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: each call writes to the one variable that it is given.
        let failed = unsafe {
            libc::clock_getcpuclockid(self.pid.0 as i32, &mut clock) != 0 || libc::clock_gettime(clock, &mut time) != 0
        };
        (!failed).then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    pub fn has_exited(&self) -> bool {
        poll(&mut [PollFd::new(&self.pidfd, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
    }

    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { pid: self.pid, pidfd: self.pidfd.try_clone()?, through: self.through.load(Relaxed).into() })
    }
}

/// The file has the thread's name in it, which need not be UTF-8.
pub fn status(tid: Tid) -> io::Result<Status> {
    let bytes = fs::read(format!("/proc/{tid}/status"))?;
    Status::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes()).map_err(io::Error::other)
}

/// Becomes readable when the process has exited.
impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// The children of `pid`, their children and so on. racewatch and what it started are left out.
pub fn descendants(pid: Pid) -> Vec<Pid> {
    let stats = procfs::process::all_processes().into_iter().flatten().filter_map(|entry| entry.ok()?.stat().ok());
    let mut family: Vec<(u32, u32)> = stats.map(|stat| (stat.ppid as u32, stat.pid as u32)).collect();
    family.retain(|&(_, child)| child != std::process::id());
    family.sort_unstable();
    let mut found = vec![pid];
    let mut next = 0;
    // Ids can be reused while the list is read, so a cycle is not impossible.
    while let Some(&Pid(parent)) = found.get(next).filter(|_| found.len() <= family.len()) {
        let children = family[family.partition_point(|entry| entry.0 < parent)..].iter();
        found.extend(children.take_while(|entry| entry.0 == parent).map(|entry| Pid(entry.1)));
        next += 1;
    }
    found.split_off(1)
}
