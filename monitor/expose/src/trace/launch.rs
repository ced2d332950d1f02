//! Starts a command that is traced from before its first instruction.
#![allow(unsafe_code)]

use std::io::{self, PipeReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;

use racewatch_model::Pid;

use super::kernel::{self, Events};
use crate::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cores {
    Never,
    AsInherited,
    Always,
}

pub struct Launched {
    pub pid: Pid,
    /// Has the error number if the command could not be executed.
    failure: PipeReader,
}

impl Launched {
    /// To be asked once the process has ended.
    pub fn failure(&mut self) -> Option<io::Error> {
        let mut number = [0; 4];
        self.failure.read_exact(&mut number).ok().map(|()| io::Error::from_raw_os_error(i32::from_ne_bytes(number)))
    }
}

/// `Command::spawn` returns only after the exec, which is too late to seize the child.
pub fn launch(mut command: Command, cores: Cores, events: &Events) -> Result<Launched, Error> {
    let pipe = || io::pipe().map_err(Error::System);
    let ((mut ready, mut tell_ready), (failure, mut tell_failure)) = (pipe()?, pipe()?);
    prepare(&mut command, cores, events);
    // SAFETY: no other thread of racewatch runs between two runs, so the child may do all that the parent could.
    match unsafe { libc::fork() } {
        ..0 => Err(Error::System(io::Error::last_os_error())),
        0 => {
            drop(tell_ready);
            // SAFETY: the calls take numbers. They matter once the process is left to a debugger: it still ends with
            // racewatch, and Yama lets another child of racewatch attach.
            unsafe {
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::prctl(libc::PR_SET_PTRACER, libc::getppid());
            }
            if ready.read_exact(&mut [0]).is_ok() {
                let error = command.exec();
                let _ = tell_failure.write_all(&error.raw_os_error().unwrap_or(libc::EINVAL).to_ne_bytes());
            }
            // SAFETY: it ends the child without running the parent's destructors.
            unsafe { libc::_exit(127) }
        }
        pid => {
            kernel::seize(Pid(pid as u32)).map_err(Error::CannotTrace)?;
            tell_ready.write_all(&[0]).map_err(Error::System)?;
            Ok(Launched { pid: Pid(pid as u32), failure })
        }
    }
}

/// Gives a command the signal mask that racewatch was started with.
pub fn prepare(command: &mut Command, cores: Cores, events: &Events) {
    let mask = events.inherited;
    // SAFETY: the closure makes only system calls, on its own variables.
    unsafe {
        command.pre_exec(move || {
            let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
            if cores != Cores::AsInherited && libc::getrlimit(libc::RLIMIT_CORE, &mut limit) == 0 {
                limit.rlim_cur = if cores == Cores::Always { limit.rlim_max } else { 0 };
                libc::setrlimit(libc::RLIMIT_CORE, &limit);
            }
            libc::pthread_sigmask(libc::SIG_SETMASK, &mask, ptr::null_mut());
            Ok(())
        });
    }
}
