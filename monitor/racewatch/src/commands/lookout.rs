//! Ends `attach` when its main thread waits for good, as a target can make it do. No signal but a fatal one ends that wait.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;
use std::{io, process, thread};

use racewatch_daemon::lock;
use racewatch_model::Tid;
use racewatch_model::report::Report;

use crate::cli::ReportOptions;
use crate::output::Output;

const PERIOD: Duration = Duration::from_secs(3);
/// Together they take longer than a debuginfod server may.
const LOOKS: usize = 4;
const STALLED: &str = "Watching ended early, as a read of the target's memory or files did not return. \
                       Look for a hung file system, or a userfaultfd that nobody serves.";

/// What the main thread keeps ready for the lookout.
pub struct Desk {
    pub output: Output,
    pub so_far: Report,
}

pub struct Lookout(Arc<Mutex<Desk>>);

impl Lookout {
    pub fn new(desk: Desk) -> Self {
        Self(Arc::new(Mutex::new(desk)))
    }

    /// Keeps a lookout until `dismiss`.
    pub fn post(&self, options: ReportOptions) -> io::Result<()> {
        let desk = Arc::downgrade(&self.0);
        thread::Builder::new().name("lookout".into()).spawn(move || look_out(&desk, &options)).map(drop)
    }

    /// Whoever has the desk may wait as long as it likes, as for a terminal.
    pub fn desk(&self) -> MutexGuard<'_, Desk> {
        lock(&self.0)
    }

    pub fn dismiss(self) -> Output {
        std::mem::replace(&mut self.desk().output, Output::Stderr)
    }
}

fn look_out(desk: &Weak<Mutex<Desk>>, options: &ReportOptions) {
    let mut looks = Vec::new();
    loop {
        thread::sleep(PERIOD);
        let Some(desk) = desk.upgrade() else { return };
        let (Ok(mut desk), Some(sleep)) = (desk.try_lock(), main_threads_sleep()) else {
            looks.clear();
            continue;
        };
        looks.retain(|&earlier| earlier == sleep);
        looks.push(sleep);
        if looks.len() > LOOKS {
            let Desk { output, so_far } = &mut *desk;
            so_far.coverage.blind.push(STALLED.into());
            let _ = output.write(&output.render(so_far, options));
            anstream::eprintln!("racewatch: {STALLED}");
            process::exit(1);
        }
    }
}

/// How many times the main thread has gone to sleep, if it sleeps now.
fn main_threads_sleep() -> Option<u64> {
    let status = racewatch_probe::status(Tid(process::id())).ok()?;
    status.voluntary_ctxt_switches.filter(|_| !status.state.starts_with('R'))
}
