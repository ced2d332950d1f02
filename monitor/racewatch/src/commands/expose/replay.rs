//! `racewatch replay`.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use racewatch_expose::{Ending, Moment, Replay, Schedule};
use racewatch_model::Thread;

use super::{CONFIRMED, text};
use crate::cli::DebugOptions;
use crate::commands::parse_file;
use crate::output::Output;
use crate::session::catalogue::Catalogue;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 66 if the command failed, 0 if it passed, 1 if the schedule does not fit it.")]
pub struct ReplayOptions {
    /// A schedule that `expose` has left. It names the command that is run
    file: PathBuf,
    /// Try up to this often, and stop at the first failure
    #[arg(long, default_value_t = 1, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// Start gdb on the process when it fails, or with `--gdb=race` when its threads have just been put in order
    #[arg(long, value_enum, value_name = "WHEN", num_args = 0..=1, require_equals = true, default_missing_value = "failure")]
    gdb: Option<When>,
    /// Pass this argument on to gdb (repeatable)
    #[arg(long, value_name = "ARG", requires = "gdb", allow_hyphen_values = true)]
    gdb_arg: Vec<OsString>,
    /// Let the process dump core when it crashes or hangs
    #[arg(long, conflicts_with = "gdb")]
    core: bool,
    #[command(flatten)]
    debug: DebugOptions,
    /// Run this here, in place of the schedule's command: another build, for example
    #[arg(last = true, value_name = "CMD")]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum When {
    Failure,
    Race,
}

pub fn replay(options: &ReplayOptions) -> Result<ExitCode> {
    let mut schedule = parse_file(&options.file, Schedule::parse)?;
    // A schedule from another machine names a folder that is not here.
    schedule.test.directory.take_if(|directory| !options.command.is_empty() || !directory.is_dir());
    if !options.command.is_empty() {
        schedule.test.command = options.command.clone();
    }
    let ending = match (options.gdb, options.core) {
        (Some(When::Failure), _) => Ending::Debugger(Moment::Failure),
        (Some(When::Race), _) => Ending::Debugger(Moment::Race),
        (None, true) => Ending::Core,
        (None, false) => Ending::Plain,
    };
    let mut replay = Replay::new(schedule.clone(), Box::new(Catalogue::new(options.debug.search())));
    let (mut replayed, mut runs) = (replay.run(ending)?, 1);
    while runs < options.runs
        && replayed.failure.is_none()
        && replayed.stopped.is_none()
        && replayed.interrupted.is_none()
    {
        (replayed, runs) = (replay.run(ending)?, runs + 1);
    }
    let mut output = Output::Stderr;
    output.write(&text::replayed(&schedule, &replayed, runs, output.style(false)))?;
    if let Some(thread) = replayed.stopped {
        replay
            .debug(thread.pid, gdb(thread, &options.gdb_arg))
            .context("cannot start gdb; install it, or use --core")?;
    }
    Ok(match (replayed.failure, replayed.interrupted) {
        (Some(_), _) => CONFIRMED,
        (None, Some(signal)) => 128 + signal as u8,
        (None, None) => 0,
    }
    .into())
}

/// The process waits for gdb in a group stop. Once gdb holds it that stop is ended, unseen.
fn gdb(Thread { pid, tid }: Thread, arguments: &[OsString]) -> Command {
    // gdb numbers threads in the order in which the kernel lists them.
    let mut threads = fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let number = 1 + threads.position(|entry| entry.file_name() == *tid.to_string()).unwrap_or(0);
    let mut gdb = Command::new("gdb");
    gdb.args(["-quiet", "-p", &pid.to_string(), "-ex", "handle SIGSTOP SIGCONT nostop noprint nopass"]);
    gdb.args(["-ex", &format!("shell kill -CONT {pid}"), "-ex", &format!("thread {number}")]).args(arguments);
    gdb
}
