//! Lends the monitor's catalogue of modules, and its ways of naming things, to `expose`.

use std::io;
use std::time::Duration;

use racewatch_engine::locks::{Cause, Told};
use racewatch_engine::triage::Declared;
use racewatch_expose::{Hang, Sleeper};
use racewatch_lookahead::{Module, Space};
use racewatch_model::report::{Action, Frame, ObjectKind};
use racewatch_model::{Lock, ModuleId, Site, glibc};
use racewatch_probe::Process;
use racewatch_report::text;
use racewatch_symbols::{Symbols, Variable};

use crate::session::catalogue::Catalogue;
use crate::session::locks::{Deed, NamedLock, Tale, kind_of};
use crate::session::{explain, source};

impl racewatch_expose::Catalogue for Catalogue {
    fn space_of(&mut self, process: &Process) -> io::Result<Space> {
        Catalogue::space_of(self, process)
    }

    fn module(&self, id: ModuleId) -> &Module {
        &self.get(id).module
    }

    fn symbols(&self, id: ModuleId) -> &Symbols {
        &self.get(id).symbols
    }

    fn frames(&self, site: Site) -> Vec<Frame> {
        explain::frames(&self.place(site))
    }

    fn is_own(&self, frame: &Frame) -> bool {
        // Rust's standard library keeps the crates that it is built on in a folder of their own.
        let is_vendored = frame.file.as_ref().is_some_and(|file| file.starts_with("/rust/deps/"));
        text::is_own(frame) && !source::is_standard_library(frame) && !is_vendored
    }

    fn is_atomic(&self, site: Site) -> bool {
        explain::is_inlined_atomic(&self.get(site.module).symbols, site.address)
    }

    fn declared(&self, variables: &[Variable]) -> Declared {
        explain::declared(variables)
    }

    fn tell(&self, cause: Cause, time: Duration, hang: &Hang) -> Told {
        let has_cycle = hang.sleepers.iter().any(|sleeper| sleeper.is_in_cycle);
        let is_culprit = |sleeper: &&Sleeper| if has_cycle { sleeper.is_in_cycle } else { sleeper.blocker.is_none() };
        let (culprits, stuck): (Vec<_>, Vec<_>) = hang.sleepers.iter().partition(is_culprit);
        let deeds = culprits.into_iter().flat_map(|sleeper| deeds(self, hang, sleeper)).collect();
        let stuck = stuck.chunk_by(|a, b| a.stack == b.stack);
        let stuck = stuck.filter_map(|group| Some((group.len() as u64, self::deeds(self, hang, group[0]).pop()?)));
        Tale { cause, time, deeds, stuck: stuck.collect() }.tell()
    }

    fn problems(&self) -> Vec<String> {
        self.problems.clone()
    }
}

/// The thread's acquisitions, and then its wait.
fn deeds(catalogue: &Catalogue, hang: &Hang, sleeper: &Sleeper) -> Vec<Deed> {
    let deed = |action, object, stack: &[Site]| {
        Deed::new(sleeper.thread, sleeper.name.clone().unwrap_or_default(), action, object, stack, catalogue)
    };
    let named = |lock: &Lock, stack: &[Site]| {
        NamedLock::new(catalogue, &hang.space, lock.address, kind_of(lock.shared), Some(stack))
    };
    // A thread counts as holding the lock that it waits for.
    let is_awaited = |(lock, _): &&(Lock, _)| glibc::lock_has_futex(lock.address, sleeper.futex);
    let awaited = sleeper.holds.last().filter(is_awaited);
    let held = &sleeper.holds[..sleeper.holds.len() - usize::from(awaited.is_some())];
    let object = match (sleeper.blocker, awaited) {
        (Some(other), _) if sleeper.is_join => NamedLock::thread(other),
        (_, Some((lock, stack))) => named(lock, stack),
        (blocker, None) => {
            let kind = if blocker.is_some() { ObjectKind::Mutex } else { ObjectKind::Condition };
            NamedLock::new(catalogue, &hang.space, sleeper.futex, kind, Some(&sleeper.stack))
        }
    };
    let wait = Deed { blocked_by: sleeper.blocker.into_iter().collect(), ..deed(Action::Wait, object, &sleeper.stack) };
    held.iter().map(|(lock, stack)| deed(Action::Acquire, named(lock, stack), stack)).chain([wait]).collect()
}
