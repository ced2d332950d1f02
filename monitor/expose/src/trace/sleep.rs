//! What a thread sleeps in, from `/proc/TID/syscall`.

use std::fs::{self, File};
use std::io::Read;

use racewatch_model::{Addr, Pid, Tid};

use crate::direct::Activity;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sleep {
    /// Or stopped, and about to be let go.
    Awake,
    /// With no timeout.
    Futex {
        address: Addr,
        expected: u32,
        /// Never that of a join, which the kernel wakes.
        is_private: bool,
    },
    ForChild,
    Otherwise,
    Ended,
}

impl Sleep {
    pub fn of(tid: Tid) -> Self {
        let mut text = [0; 256];
        let length = File::open(format!("/proc/{tid}/task/{tid}/syscall")).and_then(|mut file| file.read(&mut text));
        length.map_or(Self::Otherwise, |length| Self::parse(&String::from_utf8_lossy(&text[..length])))
    }

    fn parse(text: &str) -> Self {
        let mut words = text.split_ascii_whitespace();
        let number = words.next().and_then(|word| word.parse::<i64>().ok());
        let arguments: Vec<u64> = words.filter_map(|word| u64::from_str_radix(word.get(2..)?, 16).ok()).collect();
        let waits = |operation: u64| {
            let command = operation as i32 & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
            matches!(command, libc::FUTEX_WAIT | libc::FUTEX_WAIT_BITSET | libc::FUTEX_LOCK_PI | libc::FUTEX_LOCK_PI2)
        };
        match (number, &arguments[..]) {
            (Some(..0), [0, 0]) => Self::Ended,
            (None | Some(..0 | libc::SYS_clone | libc::SYS_clone3), _) => Self::Awake,
            (Some(libc::SYS_futex), &[address, operation, expected, 0, ..]) if waits(operation) => {
                let is_private = operation as i32 & libc::FUTEX_PRIVATE_FLAG != 0;
                Self::Futex { address: Addr(address), expected: expected as u32, is_private }
            }
            (Some(libc::SYS_wait4 | libc::SYS_waitid), _) => Self::ForChild,
            // These sleep only for a moment, for a lock in the kernel.
            (Some(libc::SYS_mmap | libc::SYS_munmap | libc::SYS_mprotect | libc::SYS_madvise | libc::SYS_brk), _) => {
                Self::Awake
            }
            _ => Self::Otherwise,
        }
    }

    pub fn activity(self) -> Activity {
        match self {
            Self::Awake => Activity::Running,
            Self::Otherwise => Activity::Sleeping,
            Self::Futex { .. } | Self::ForChild | Self::Ended => Activity::Blocked,
        }
    }
}

/// Whether a signal from outside or from a timer could set the process going again.
pub fn may_be_signalled(pid: Pid) -> bool {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGPIPE, SIGSEGV, SIGSYS, SIGTRAP};
    // The C library keeps 32 and 33 for itself.
    let own = [SIGILL, SIGTRAP, SIGABRT, SIGBUS, SIGFPE, SIGSEGV, SIGPIPE, SIGSYS, 32, 33];
    let own = own.iter().fold(0u64, |mask, signal| mask | 1 << (signal - 1));
    racewatch_probe::status(Tid(pid.0)).ok().is_none_or(|status| status.sigcgt & !own != 0)
}

pub fn name(tid: Tid) -> Option<String> {
    Some(String::from_utf8_lossy(&fs::read(format!("/proc/{tid}/comm")).ok()?).trim_end().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_wait_with_no_timeout_is_blocked() {
        let futex = Sleep::Futex { address: Addr(0x5000), expected: 2, is_private: true };
        assert_eq!(Sleep::parse("202 0x5000 0x80 0x2 0x0 0x0 0x0 0x7ffc 0x7f00\n"), futex);
        assert_eq!(Sleep::parse("202 0x5000 0x189 0x2 0x0 0x0 0xffffffff 0x7ffc 0x7f00\n"), futex);
        assert_eq!(Sleep::parse("202 0x5000 0x189 0x2 0x7ff0 0x0 0x0 0x7ffc 0x7f00\n"), Sleep::Otherwise);
        assert_eq!(Sleep::parse("230 0x0 0x0 0x7ff0 0x0 0x0 0x0 0x7ffc 0x7f00\n"), Sleep::Otherwise);
        assert_eq!(Sleep::parse("running\n"), Sleep::Awake);
        assert_eq!(Sleep::parse("-1 0x7ffc 0x7f00\n"), Sleep::Awake);
        assert_eq!(Sleep::parse("-1 0x0 0x0\n"), Sleep::Ended);
    }
}
