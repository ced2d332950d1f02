//! The signals that end or interrupt the watching.

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use racewatch_probe::signals;
use signal_hook::consts::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGTERM};
use signal_hook::{flag, low_level::pipe};

#[derive(Clone)]
pub struct Signals(Arc<Caught>);

struct Caught {
    /// A byte is written to `bell` for each signal and each `ring`.
    heard: UnixStream,
    bell: UnixStream,
    interrupted: Arc<AtomicBool>,
    terminated: Arc<AtomicBool>,
    continued: Arc<AtomicBool>,
    /// Those that were ignored until they were caught, as SIGINT is in a script's background jobs.
    ignored: Vec<i32>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let (heard, bell) = UnixStream::pair()?;
        // A bell that nobody silences must not stop whoever rings it.
        bell.set_nonblocking(true)?;
        let (interrupted, terminated, continued) = Default::default();
        let ignored = [SIGINT, SIGHUP, SIGTERM].into_iter().filter(|&it| signals::is_ignored(it)).collect();
        let caught = Caught { heard, bell, interrupted, terminated, continued, ignored };
        flag::register(SIGCONT, caught.continued.clone())?;
        for (signal, flag) in
            [(SIGINT, &caught.interrupted), (SIGHUP, &caught.interrupted), (SIGTERM, &caught.terminated)]
        {
            // Under `nohup` a hang-up is meant to be ignored, by racewatch too.
            if signal != SIGHUP || !caught.ignored.contains(&signal) {
                flag::register(signal, flag.clone())?;
                pipe::register(signal, caught.bell.try_clone()?)?;
            }
        }
        Ok(Self(Arc::new(caught)))
    }

    /// Has the command ignore what it would have ignored without racewatch.
    pub fn bequeath(&self, command: &mut Command) {
        self.0.ignored.iter().for_each(|&signal| signals::ignore_in(command, signal));
    }

    /// Wakes whoever waits for a signal.
    pub fn ring(&self) {
        let _ = io::Write::write(&mut &self.0.bell, &[0]);
    }

    /// Waits for the bell, and silences it.
    pub fn hear(&self) {
        let _ = (&self.0.heard).read(&mut [0; 64]);
    }

    pub fn ask_to_end(&self) -> bool {
        self.0.interrupted.load(Relaxed) || self.0.terminated.load(Relaxed)
    }

    /// Whether racewatch has been stopped and continued since the last call.
    pub fn take_continued(&self) -> bool {
        self.0.continued.swap(false, Relaxed)
    }

    /// Waits for a command that racewatch started, and passes SIGTERM on to it. A terminal sends it the others itself.
    pub fn wait_for(&self, child: &mut Child) -> io::Result<ExitStatus> {
        pipe::register(SIGCHLD, self.0.bell.try_clone()?)?;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            if self.0.terminated.swap(false, Relaxed) {
                signals::terminate(child);
            }
            self.hear();
        }
    }
}

/// Readable after a signal or a `ring`.
impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.heard.as_fd()
    }
}
