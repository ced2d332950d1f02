//! What becomes of a command that has failed: where its threads were, and then a kill, a core dump or a debugger.

use std::time::{Duration, Instant};

use racewatch_lookahead::Space;
use racewatch_model::{Addr, Lock, Pid, Reg, Site, Thread, Tid};

use super::Run;
use super::hangs::Blocked;
use super::traps::unwind;
use crate::Failure;
use crate::trace::breakpoints::Breakpoints;
use crate::trace::kernel::{self, Event, Regs};
use crate::trace::sleep::{self, Sleep};

const MAX_FRAMES: usize = 64;
const STOP_PATIENCE: Duration = Duration::from_secs(2);
const DUMP_PATIENCE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Plain,
    /// A hang too is to leave a core dump.
    Core,
    Debugger(Moment),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Failure,
    /// When the schedule's orders have been forced, just before the overtaken thread goes on.
    Race,
}

#[derive(Clone, Debug)]
pub struct Sleeper {
    pub thread: Thread,
    pub name: Option<String>,
    pub stack: Vec<Site>,
    pub futex: Addr,
    /// The locks that it is known to hold, each with the stack that took it.
    pub holds: Vec<(Lock, Vec<Site>)>,
    pub blocker: Option<Tid>,
    pub is_join: bool,
    pub is_in_cycle: bool,
}

pub struct Hang {
    pub space: Space,
    /// Those of a cycle come last, each waiting for the next.
    pub sleepers: Vec<Sleeper>,
}

#[derive(Default)]
pub struct Scene {
    /// Of the first fault in the process that had the last.
    pub crash: Option<(Pid, Vec<Site>)>,
    pub hang: Option<Hang>,
}

impl Run<'_> {
    /// For a thread that is stopped, in a process that is perturbed.
    pub(super) fn stack_of(&self, tid: Tid) -> Vec<Site> {
        let stack = || {
            let (task, regs) = (self.tasks.get(&tid)?, kernel::regs(tid)?);
            let (space, mut registers) =
                (self.spaces.get(&task.memory)?, kernel::registers(&task.regs.unwrap_or(regs)));
            // The C library has no unwind table for its `clone`, which is a leaf that pushes nothing.
            // A call through a null pointer has pushed nothing more either.
            let is_cloning = matches!(regs.orig_rax as i64, libc::SYS_clone | libc::SYS_clone3);
            let thread = Thread { pid: task.pid, tid };
            if (is_cloning || regs.rip == 0) && unwind(space, thread, registers, 2).len() <= 2 {
                registers.ip = space.read(Addr(regs.rsp), 8)?.wrapping_sub(1);
                registers[Reg::RSP] = regs.rsp.wrapping_add(8);
            }
            Some(unwind(space, thread, registers, MAX_FRAMES))
        };
        stack().unwrap_or_default()
    }

    /// Whether the signal is to be delivered.
    pub(super) fn faulted(&mut self, tid: Tid, signal: i32) -> bool {
        let pid = self.tasks[&tid].pid;
        if !self.spaces.contains_key(&pid) {
            return true;
        }
        if self.outcome.scene.crash.as_ref().is_none_or(|(earlier, _)| *earlier != pid) {
            self.outcome.scene.crash = Some((pid, self.stack_of(tid)));
        }
        match self.setup.ending {
            Ending::Debugger(_) => self.hand_over(Thread { pid, tid }, Some(Failure::Crash { signal })),
            Ending::Core => self.spaces.get_mut(&pid).into_iter().for_each(Breakpoints::clear_all),
            Ending::Plain => {}
        }
        self.outcome.handed_over.is_none()
    }

    /// Ends a run that would not end by itself.
    pub(super) fn fail(&mut self, pid: Pid, failure: Failure, blocked: Vec<Blocked>) {
        self.outcome.failure = Some(failure);
        if let Ending::Debugger(_) = self.setup.ending {
            let tid = blocked.last().map_or(Tid(pid.0), |blocked| blocked.tid);
            return self.hand_over(Thread { pid, tid }, Some(failure));
        }
        let threads = self.stop(pid);
        if !blocked.is_empty() {
            self.outcome.scene.hang = self.describe_hang(pid, blocked);
        }
        if self.setup.ending == Ending::Core {
            self.spaces.get_mut(&pid).into_iter().for_each(Breakpoints::clear_all);
            kernel::kill(pid, libc::SIGABRT);
            threads.into_iter().for_each(|tid| kernel::resume(tid, 0));
            self.deadline = Some(self.now() + DUMP_PATIENCE);
        } else {
            self.kill_all();
        }
    }

    fn describe_hang(&mut self, pid: Pid, blocked: Vec<Blocked>) -> Option<Hang> {
        if !self.spaces.contains_key(&pid) {
            self.spaces.insert(pid, Breakpoints::open(pid, &mut self.stage.code).ok()?);
        }
        let mut sleepers = Vec::new();
        for Blocked { tid, address: futex, blocker, is_join, is_in_cycle } in blocked {
            self.spaces[&pid].memory.0.look_through(tid);
            let (thread, name, stack) = (Thread { pid, tid }, sleep::name(tid), self.stack_of(tid));
            let holds = self.actors.persona(self.tasks.get(&tid)?.actor).holds.iter();
            let holds = holds.map(|taken| (taken.lock, taken.stack.to_vec())).collect();
            sleepers.push(Sleeper { thread, name, stack, futex, holds, blocker, is_join, is_in_cycle });
        }
        Some(Hang { space: self.stage.code.catalogue.space_of(&self.spaces[&pid].memory.0).ok()?, sleepers })
    }

    pub(super) fn kill_all(&mut self) {
        self.tasks.values().for_each(|task| kernel::kill(task.pid, libc::SIGKILL));
        // What was being forked just now is killed in the next turn.
        self.deadline = Some(self.now() + Duration::from_millis(10));
    }

    /// Stops the threads of a process, each at its own instruction, and returns them.
    fn stop(&mut self, pid: Pid) -> Vec<Tid> {
        let threads = |run: &Self| -> Vec<Tid> {
            run.tasks.iter().filter(|(_, task)| task.pid == pid).map(|(&tid, _)| tid).collect()
        };
        let is_running = |tid: &Tid| kernel::regs(*tid).is_none() && Sleep::of(*tid) != Sleep::Ended;
        threads(self).into_iter().filter(is_running).for_each(kernel::interrupt);
        let (deadline, mut was_settled) = (Instant::now() + STOP_PATIENCE, false);
        loop {
            match self.stage.events.next() {
                Some((tid, event)) => self.settle(pid, tid, event),
                None if was_settled || Instant::now() > deadline => break,
                None => {
                    std::thread::sleep(Duration::from_micros(100));
                    was_settled = !threads(self).iter().any(is_running);
                }
            }
        }
        for tid in threads(self) {
            let Some(mut regs) = self.tasks[&tid].regs.or_else(|| kernel::regs(tid)) else { continue };
            regs.rip = self.spaces.get(&pid).and_then(|space| space.original(regs.rip)).unwrap_or(regs.rip);
            kernel::set_regs(tid, &racewatch_guard::uninterrupted(&regs).unwrap_or(regs));
            self.director.has_ended(tid);
        }
        self.director.releases.retain(|release| release.arrival.thread.pid != pid);
        threads(self)
    }

    /// Handles an event while the threads of `pid` are being stopped.
    fn settle(&mut self, pid: Pid, tid: Tid, event: Event) {
        let task = self.tasks.get_mut(&tid).filter(|task| task.pid == pid);
        match (task, event) {
            (None, _) | (_, Event::Ended(_)) => self.handle(tid, event),
            (Some(task), Event::Signal(libc::SIGTRAP)) if !task.is_stepping => {
                task.regs = kernel::regs(tid).map(|regs| Regs { rip: regs.rip.wrapping_sub(1), ..regs });
            }
            (Some(_), Event::Started { child, .. }) => {
                let own = racewatch_probe::status(child).map_or(pid, |status| Pid(status.tgid as u32));
                self.tasks.insert(child, super::Task::new(own, own, self.actors.start(own)));
            }
            // It may have trapped just before it was interrupted. Then it goes on only to take that signal.
            (Some(_), Event::Interrupted) if has_trapped(tid) => kernel::resume(tid, 0),
            _ => {}
        }
    }

    /// Leaves a process stopped, with its code as it was. The others stay traced, and end with racewatch or its debugger.
    pub(super) fn hand_over(&mut self, thread @ Thread { pid, .. }: Thread, failure: Option<Failure>) {
        (self.outcome.failure, self.outcome.handed_over) = (failure, Some(thread));
        let threads = self.stop(pid);
        self.spaces.get_mut(&pid).into_iter().for_each(Breakpoints::clear_all);
        kernel::kill(pid, libc::SIGSTOP);
        threads.into_iter().for_each(kernel::detach);
        self.tasks.clear();
    }
}

fn has_trapped(tid: Tid) -> bool {
    racewatch_probe::status(tid).is_ok_and(|status| status.sigpnd & 1 << (libc::SIGTRAP - 1) != 0)
}
