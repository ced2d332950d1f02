//! Decides which sites have breakpoints.
//!
//! A process is left alone until it starts a thread, or forks with memory to share. Then every site gets one, and keeps it while its hits teach
//! something or a delay needs it. Those that were cleared come back when a thread starts, and from time to time.

use std::rc::Rc;
use std::time::Duration;

use racewatch_model::report::Target;
use racewatch_model::{Pid, Site, Tid};

use super::Run;
use super::rounds::Pace;
use crate::code::{self, Op};

use crate::trace::breakpoints::Breakpoints;

/// Programs that build and start tests. They have threads too, but it is not their bugs that are wanted.
const TOOLS: [&str; 22] = [
    "cargo",
    "cargo-nextest",
    "rustup",
    "rustc",
    "rustdoc",
    "sccache",
    "ctest",
    "cmake",
    "ninja",
    "make",
    "bazel",
    "go",
    "compile",
    "link",
    "asm",
    "vet",
    "ld",
    "ld.gold",
    "ld.lld",
    "lld",
    "rust-lld",
    "mold",
];
const RENEWALS_FOR_THREADS: u32 = 12;
/// After so many hits since the last round's renewal, sites are given up at their first dull hits.
pub(super) const MANY_HITS: u32 = 8000;

impl Run<'_> {
    /// How many hits in a row may teach nothing before a site is cleared.
    pub(super) fn allowance(&self, op: Op) -> u32 {
        let usual = match self.pace {
            Pace { hits: MANY_HITS.., .. } => 2,
            Pace { rounds: 0, .. } => 48,
            _ => 12,
        };
        match op {
            Op::Loader | Op::Exit => u32::MAX,
            _ if !self.setup.observes => 0,
            Op::Join => u32::MAX,
            Op::Lock { .. } | Op::Unlock | Op::Go => 4 * usual,
            Op::Call => usual / 4,
            // A block that is freed unseen seems to be shared with its next owner.
            Op::Free if self.pace.rounds == 0 => 16 * usual,
            _ => usual,
        }
    }

    /// `tid` has forked `child`, and neither has run since.
    pub(super) fn prepare_for_fork(&mut self, tid: Tid, child: Pid) {
        let pid = self.tasks[&tid].memory;
        let shares = || {
            let maps = std::fs::read(format!("/proc/{tid}/maps")).unwrap_or_default();
            maps.windows(6).any(|word| word == b" rw-s ")
        };
        match self.spaces.get(&pid).map(|space| space.forked(child, &mut self.stage.code)) {
            Some(Ok(space)) => {
                self.spaces.insert(child, space);
                self.outcome.threads += 1;
                // The memory that the two share may be new.
                self.take_in_modules(pid);
            }
            Some(Err(error)) => self.outcome.blind.push(format!("A forked process could not be followed: {error}.")),
            None if shares() && self.take_on(pid, tid) => _ = self.take_on(child, Tid(child.0)),
            None => {}
        }
    }

    /// `tid` has started a thread, and neither has run since.
    pub(super) fn prepare_for_thread(&mut self, tid: Tid) {
        let pid = self.tasks[&tid].memory;
        if !self.spaces.contains_key(&pid) && !self.take_on(pid, tid) {
            return;
        }
        self.outcome.threads += 1;
        self.pace.threads += 1;
        if self.setup.observes && self.pace.threads <= RENEWALS_FOR_THREADS {
            let stack = self.stack_of(tid);
            let Some(space) = self.spaces.get_mut(&pid) else { return };
            space.renew();
            for frame in stack {
                let module = self.stage.code.catalogue.module(frame.module);
                let sites = self.stage.code.is_chosen(module).then(|| code::in_spawner(module, frame.address));
                for address in sites.into_iter().flatten() {
                    space.set(Site { address, ..frame }, &mut self.stage.code);
                }
            }
        }
    }

    /// Whether the process is perturbed from now on.
    fn take_on(&mut self, pid: Pid, tid: Tid) -> bool {
        let Ok(executable) = std::fs::read_link(format!("/proc/{tid}/exe")) else { return false };
        let is_tool = executable.file_name().is_some_and(|name| TOOLS.iter().any(|tool| name == *tool));
        let is_needed = self.setup.observes || !self.director.cues.is_empty() || !self.setup.mapper.is_done();
        if is_tool || !is_needed {
            return false;
        }
        match Breakpoints::open(pid, &mut self.stage.code) {
            Ok(space) => drop(self.spaces.insert(pid, space)),
            Err(error) => {
                self.outcome.blind.push(format!("{} was not perturbed: {error}.", executable.display()));
                return false;
            }
        }
        self.outcome.targets.push(Target { pid, executable: executable.to_string_lossy().into_owned() });
        self.outcome.threads += 1;
        self.take_in_modules(pid);
        self.start_clock();
        true
    }

    pub(super) fn take_in_modules(&mut self, pid: Pid) {
        let (Some(space), code) = (self.spaces.get_mut(&pid), &mut self.stage.code) else { return };
        for loaded in space.refresh(code) {
            let (id, is_chosen) = (loaded.module.id, code.is_chosen(&loaded.module));
            space.admit(&loaded, if is_chosen && self.setup.observes { code.sites(id) } else { Rc::from([]) });
            for address in code.landmarks(id) {
                space.set(Site { module: id, address }, code);
            }
        }
        let modules: Vec<_> = space.space.modules().iter().map(|loaded| loaded.module.id).collect();
        match self.setup.mapper.offer(code, &modules) {
            Ok(delays) => delays.into_iter().for_each(|delay| {
                self.director.add(delay);
                self.goals.push(None);
            }),
            Err(refusal) => (self.refusal, self.deadline) = (Some(refusal), Some(Duration::ZERO)),
        }
        self.set_for_delays();
    }

    pub(super) fn set_for_delays(&mut self) {
        for space in self.spaces.values_mut() {
            self.director.sites(self.began.elapsed()).for_each(|site| space.set(site, &mut self.stage.code));
        }
    }
}
