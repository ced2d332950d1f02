//! A failure in a file, and how it is brought back.

mod mapping;
mod schedule;
pub(crate) mod words;

use std::process::{Command, ExitStatus};
use std::time::Duration;

use racewatch_model::report::Finding;
use racewatch_model::{Pid, Thread};

pub(crate) use self::mapping::Mapper;
pub(crate) use self::schedule::{Does, Place};
pub use self::schedule::{Schedule, ScheduleError};
use crate::code::{Catalogue, Code};
use crate::run::{Ending, Setup, Stage, Streams};
use crate::trace::kernel;
use crate::trace::launch::{self, Cores};
use crate::{Error, Failure, account};

pub struct Replay {
    stage: Stage,
    schedule: Schedule,
}

pub struct Replayed {
    pub failure: Option<Failure>,
    pub crash: Option<account::Crash>,
    pub hang: Option<Finding>,
    /// How many of the delays brought about what they are for.
    pub forced: usize,
    /// One sentence for each place that was found by its source line.
    pub mapped: Vec<String>,
    pub has_dumped_core: bool,
    /// The thread of interest in the process that stands stopped for a debugger.
    pub stopped: Option<Thread>,
    /// The signal by which the command or racewatch was asked to end.
    pub interrupted: Option<i32>,
}

impl Replay {
    pub fn new(schedule: Schedule, catalogue: Box<dyn Catalogue>) -> Self {
        Self { stage: Stage::new(Code::new(catalogue, Vec::new()), 0, Duration::ZERO), schedule }
    }

    pub fn run(&mut self, ending: Ending) -> Result<Replayed, Error> {
        let mut setup = Setup { ending, ..self.schedule.setup(Streams::Kept) };
        let outcome = self.stage.test(&self.schedule.test, &mut setup)?;
        let interrupted = self.stage.interrupted;
        if outcome.failure.is_none() && outcome.handed_over.is_none() && interrupted.is_none() {
            setup.mapper.finish()?;
        }
        Ok(Replayed {
            failure: outcome.failure,
            crash: account::crash(&self.stage.code, &outcome),
            hang: account::hang(&self.stage.code, &outcome),
            forced: outcome.played.iter().filter(|played| played.tally.forced > 0).count(),
            mapped: setup.mapper.notes,
            has_dumped_core: outcome.has_dumped_core,
            stopped: outcome.handed_over,
            interrupted,
        })
    }

    /// Runs a debugger on the stopped process, which ends with it.
    pub fn debug(&self, stopped: Pid, mut debugger: Command) -> std::io::Result<ExitStatus> {
        launch::prepare(&mut debugger, Cores::AsInherited, &self.stage.events);
        let status = debugger.status();
        kernel::kill(stopped, libc::SIGKILL);
        status
    }
}
