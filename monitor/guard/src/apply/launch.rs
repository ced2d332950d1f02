//! Starts a command, and holds it until the modules that are to be guarded are mapped.

use std::io;
use std::process::{Child, Command};

use racewatch_model::report::Finding;
use racewatch_model::{Addr, Pid};
use racewatch_probe::Process;

use super::change::Survey;
use super::tracer::{self, Stop, Tracee};
use super::{Outcome, Policy, commit, prepare_adding, target};
use crate::plan::own_frame;
use crate::{Error, Refusal};

/// Starts `command` with guards in place before any code runs but the dynamic loader's. The command runs on whatever
/// becomes of the guards. Findings in modules that it has not loaded by then are refused as [`Refusal::NotLoaded`].
pub fn launch(command: &mut Command, findings: &[Finding]) -> io::Result<(Child, Result<Outcome, Error>)> {
    tracer::trace_from_start(command);
    tracer::trace(None, || {
        let child = command.spawn()?;
        let outcome = guard(Pid(child.id()), findings);
        Ok((child, outcome))
    })
}

fn guard(pid: Pid, findings: &[Finding]) -> Result<Outcome, Error> {
    let mut thread = Tracee::at_start(pid)?;
    let process = Process::open(pid).map_err(|error| Error::doing("open the command")(io::Error::other(error)))?;
    let executable = process.executable().map_err(Error::doing("open the command"))?;
    let first = target::mappings(&process)?.into_iter().find(|it| it.range.contains(&Addr(thread.regs.rip)));
    let loader = first.filter(|mapping| mapping.path != executable).map_or(0..0, |mapping| target::range(&mapping));
    // The loader closes each library when it has mapped it.
    let mut is_inside_call = false;
    while loader.contains(&thread.regs.rip) && !matches!(thread.stop, Stop::Signal(_)) {
        let has_mapped = thread.stop == Stop::Interrupt || thread.regs.orig_rax == libc::SYS_close as u64;
        if has_mapped && are_loaded(&process, findings)? {
            break;
        }
        loop {
            thread.run_to_syscall(None)?;
            is_inside_call ^= thread.stop == Stop::Syscall;
            if !is_inside_call || !loader.contains(&thread.regs.rip) {
                break;
            }
        }
    }
    if is_inside_call {
        thread.put_off_syscall()?;
    }
    let (outcome, change) = prepare_adding(&process, findings, Policy::AsManyAsPossible)?;
    change.map(|change| commit::commit(&process, &mut [thread], &change)).transpose()?;
    Ok(outcome)
}

fn are_loaded(process: &Process, findings: &[Finding]) -> Result<bool, Error> {
    let (program, _) = Survey::take(process)?.program(process);
    let mut frames = findings.iter().flat_map(|finding| &finding.events).filter_map(own_frame);
    Ok(!frames.any(|frame| matches!(program.module(frame), Err(Refusal::NotLoaded(_)))))
}
