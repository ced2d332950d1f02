//! The process that does one job for the daemon. Only here are a target's memory and files read.

mod builds;
mod guard;
mod sightings;
mod watch;

use std::io;
use std::process::ExitCode;

use anyhow::Result;
use racewatch_daemon::protocol::{self, Job, News};
use racewatch_daemon::select::ProcessId;
use racewatch_probe::{Error, Kernel, Process, features};

pub fn worker() -> Result<ExitCode> {
    racewatch_daemon::become_worker()?;
    let job = protocol::receive(&mut io::stdin().lock())?;
    let done = match job {
        Some(Job::Watch { settings, lessons, order, examines }) => {
            if examines { examine() } else { Ok(()) }.and_then(|()| watch::watch(settings, lessons, order))
        }
        Some(Job::Guard(job)) => tell(News::Guarded(guard::reconcile(&job))),
        None => Ok(()),
    };
    match done {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(error) => tell(News::Failed(format!("{error:#}"))).map(|()| ExitCode::FAILURE),
    }
}

fn examine() -> Result<()> {
    let present = features(&mut Kernel::start()?)?.into_iter().filter(|feature| feature.is_present);
    tell(News::Features(present.map(|feature| feature.name.into()).collect()))
}

fn tell(news: News) -> Result<()> {
    Ok(protocol::send(&mut io::stdout().lock(), &news)?)
}

/// None if it has exited. The id is checked after the opening, so this is never a stranger that has taken it over.
fn open(id: ProcessId) -> Result<Option<Process>, Error> {
    let opened = Process::open(id.pid);
    id.is_running().then_some(opened).transpose()
}
