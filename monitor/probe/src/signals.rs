//! Signals between racewatch and a command that it has started itself.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};

/// Whether racewatch was started with `signal` ignored.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: zero is a valid `sigaction`, and with no new action the call only fills in the old one.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN
    }
}

pub fn ignore_in(command: &mut Command, signal: i32) {
    // SAFETY: `signal` is safe to call between a fork and an exec, and installs no handler here.
    unsafe {
        command.pre_exec(move || {
            libc::signal(signal, libc::SIG_IGN);
            Ok(())
        })
    };
}

/// Passes a request to end on to a command that has not been reaped yet.
pub fn terminate(child: &Child) {
    let _ = kill_process(Pid::from_child(child), Signal::TERM);
}
