//! Follows threads and processes as they start, execute, get signals and end.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use racewatch_model::{Pid, Tid};

use super::{AFTERLIFE, Run};
use crate::Failure;
use crate::arrival::Actor;
use crate::trace::kernel::{self, Event, Regs};

/// The signals of a program that has gone wrong by itself.
const FAULTS: [i32; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
/// These come from outside, and say nothing about the program.
const REQUESTS: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGKILL];

pub(super) struct Task {
    pub pid: Pid,
    /// The process whose memory it runs in: its parent's, between `vfork` and exec.
    pub memory: Pid,
    pub actor: Actor,
    /// Its `struct pthread`, as last seen.
    pub descriptor: u64,
    /// While it stands at a breakpoint, with `rip` at the instruction.
    pub regs: Option<Regs>,
    pub is_stepping: bool,
    pub is_group_stopped: bool,
}

impl Task {
    pub fn new(pid: Pid, memory: Pid, actor: Actor) -> Self {
        Self { pid, memory, actor, descriptor: 0, regs: None, is_stepping: false, is_group_stopped: false }
    }
}

impl Run<'_> {
    pub(super) fn handle(&mut self, tid: Tid, event: Event) {
        let now = self.now();
        let Some(task) = self.tasks.get_mut(&tid) else {
            self.unclaimed.insert(tid, !matches!(event, Event::Ended(_)));
            return;
        };
        task.is_group_stopped = event == Event::GroupStop;
        if let Some(space) = self.spaces.get(&task.memory).filter(|_| !matches!(event, Event::Ended(_))) {
            space.memory.0.look_through(tid);
        }
        // A signal can come before the step is made. The thread then makes its access a moment later.
        if std::mem::take(&mut task.is_stepping) {
            self.director.has_passed(now, tid);
            if event == Event::Signal(libc::SIGTRAP) {
                return kernel::resume(tid, 0);
            }
        }
        match event {
            Event::Signal(libc::SIGTRAP) if self.trap(tid) => {}
            Event::Signal(signal) => self.signalled(tid, signal),
            Event::Started { child, shares_memory } => self.started(tid, child, shares_memory),
            Event::Executed { former } => self.executed(tid, former),
            Event::Ended(status) => self.ended(tid, status),
            Event::GroupStop => kernel::listen(tid),
            Event::Interrupted => self.go_on(tid),
        }
    }

    /// For a thread that is new, or was only looked at.
    fn go_on(&mut self, tid: Tid) {
        if let Some((task, regs)) = self.tasks.get_mut(&tid).zip(kernel::regs(tid)) {
            task.descriptor = regs.fs_base;
            self.actors.set_handle(task.pid, regs.fs_base, task.actor);
        }
        kernel::resume(tid, 0);
    }

    fn signalled(&mut self, tid: Tid, signal: i32) {
        if let Some(regs) = kernel::regs(tid) {
            // A traced thread is woken even by a signal that it ignores.
            let mut regs = racewatch_guard::uninterrupted(&regs).unwrap_or(regs);
            // Handlers and core dumps are to see the instruction where it belongs.
            let space = self.spaces.get(&self.tasks[&tid].memory).filter(|_| FAULTS.contains(&signal));
            regs.rip = space.and_then(|space| space.original(regs.rip)).unwrap_or(regs.rip);
            kernel::set_regs(tid, &regs);
        }
        if !(FAULTS.contains(&signal) || signal == libc::SIGABRT) || self.faulted(tid, signal) {
            kernel::resume(tid, signal);
        }
    }

    fn started(&mut self, tid: Tid, child: Tid, shares_memory: bool) {
        let Task { pid, memory, actor, .. } = self.tasks[&tid];
        let is_thread =
            !shares_memory && racewatch_probe::status(child).is_ok_and(|status| status.tgid as u32 == pid.0);
        let own = if is_thread { pid } else { Pid(child.0) };
        if is_thread {
            self.prepare_for_thread(tid);
        } else if !shares_memory {
            self.prepare_for_fork(tid, own);
        }
        let new = self.actors.start(own);
        let origin = self.history.fork(actor);
        self.history.begin(new, origin);
        kernel::resume(tid, 0);
        // A thread that is killed at this stop has no message to give.
        if child.0 == 0 || self.unclaimed.get(&child) == Some(&false) {
            self.unclaimed.remove(&child);
            return;
        }
        self.tasks.insert(child, Task::new(own, if is_thread || shares_memory { memory } else { own }, new));
        if self.unclaimed.remove(&child).is_some() {
            self.go_on(child);
        }
    }

    fn executed(&mut self, tid: Tid, former: Tid) {
        let pid = Pid(tid.0);
        for gone in [former, tid] {
            self.tasks.remove(&gone);
            self.director.has_ended(gone);
        }
        self.spaces.remove(&pid);
        self.actors.forget_process(pid);
        self.tasks.insert(tid, Task::new(pid, pid, self.actors.start(pid)));
        kernel::resume(tid, 0);
    }

    fn ended(&mut self, tid: Tid, status: ExitStatus) {
        let Some(task) = self.tasks.remove(&tid) else { return };
        self.director.has_ended(tid);
        self.actors.end(task.actor);
        if tid.0 != task.pid.0 {
            return;
        }
        self.outcome.has_dumped_core |= status.core_dumped();
        self.spaces.remove(&task.pid);
        self.actors.forget_process(task.pid);
        let signal = status.signal().filter(|signal| !REQUESTS.contains(signal));
        self.vigil.fatal_signal = signal.filter(|&it| it != libc::SIGPIPE).or(self.vigil.fatal_signal);
        if task.pid == self.root && self.outcome.failure.is_none() {
            self.outcome.status = Some(status);
            self.deadline = Some(self.now() + AFTERLIFE);
            self.outcome.failure = match (status.code(), self.vigil.fatal_signal) {
                _ if self.stage.interrupted.is_some() => None,
                (Some(0), _) | (None, None) => None,
                (_, Some(signal)) => Some(Failure::Crash { signal }),
                (Some(status), None) => Some(Failure::Exit { status }),
            };
        }
    }
}
