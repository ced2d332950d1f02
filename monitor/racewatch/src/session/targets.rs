//! The processes being watched: the first, and all that descend from it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Result, ensure};
use racewatch_lookahead::{Homes, LiveMemory, Space, View};
use racewatch_model::{Addr, Pid, ThreadCounters, report};
use racewatch_probe::{Error, Kernel, Process, ThreadState, Threads};

use super::catalogue::Catalogue;
use super::globals::Globals;
use super::locks::Sleepers;

/// Each takes two descriptors, and a listing of its threads at every poll.
const MAX_PROCESSES: usize = 256;
const MAX_LISTED: usize = 32;
/// Heaps, stacks and shared mappings come and go with no sign, so the map is read again this often at most.
const MAP_LIFETIME: Duration = Duration::from_secs(2);

/// For each of a process's threads.
const CPU_READING_PERIOD: Duration = Duration::from_micros(300);

pub struct Target {
    pub process: Process,
    pub space: Space,
    pub states: Vec<ThreadState>,
    pub homes: Homes,
    pub globals: Globals,
    pub sleepers: Sleepers,
    pub exec_id: u64,
    threads: Threads,
    layout: u64,
    map_expires: Duration,
    cpu: Duration,
    next_cpu_reading: Duration,
    switches: Option<u64>,
}

impl LiveMemory for Target {
    fn read(&self, address: Addr, buffer: &mut [u8]) -> bool {
        self.process.read(address, buffer)
    }

    fn is_resident(&self, address: Addr) -> bool {
        self.process.is_resident(address)
    }
}

impl Target {
    pub fn view(&self) -> View<'_> {
        View { space: &self.space, memory: self }
    }

    /// Its threads as they are now.
    pub fn list(&self) -> Vec<ThreadState> {
        let mut states = Vec::new();
        let _ = self.threads.read(&mut states);
        states
    }
}

/// What one look at all targets found.
#[derive(Default)]
pub struct Poll {
    pub counters: Vec<ThreadCounters>,
    /// Context switches since the last look.
    pub switches: u64,
    /// Processes whose code has changed, and those whose map is merely old.
    pub remapped: Vec<Pid>,
    pub expired: BTreeSet<(Duration, Pid)>,
    /// Those that have exited or run another program. Their ids and addresses may come to mean other things.
    pub ended: Vec<Pid>,
}

#[derive(Default)]
pub struct Targets {
    all: BTreeMap<Pid, Target>,
    /// Children are taken on only if they are still there at the next poll. Most do not live that long.
    newborn: BTreeSet<Pid>,
    births: u64,
    /// Processes that were found to have exited only when another came with their id.
    replaced: Vec<Pid>,
    pub ended: u64,
    pub listed: Vec<report::Target>,
    /// Children that were started during the watching and taken on, and children that could not be.
    pub born: u64,
    pub left_out: u64,
}

impl Targets {
    pub fn get(&self, pid: Pid) -> Option<&Target> {
        self.all.get(&pid)
    }

    pub fn get_mut(&mut self, pid: Pid) -> Option<&mut Target> {
        self.all.get_mut(&pid)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Target> {
        self.all.values()
    }

    pub fn add(&mut self, kernel: &Kernel, process: Process) -> Result<(), Error> {
        let pid = process.pid;
        let target = Target {
            threads: kernel.follow(pid)?,
            cpu: process.cpu_time().unwrap_or_default(),
            process,
            space: Space::new(pid, Vec::new(), Vec::new()),
            states: Vec::new(),
            homes: Homes::default(),
            globals: Globals::default(),
            sleepers: Sleepers::default(),
            exec_id: u64::MAX,
            layout: u64::MAX,
            map_expires: Duration::ZERO,
            next_cpu_reading: Duration::ZERO,
            switches: None,
        };
        self.replaced.extend(self.all.insert(pid, target).map(|_| pid));
        Ok(())
    }

    /// False for a new process that has the id of one that was.
    fn is_watched(&self, pid: Pid) -> bool {
        self.all.get(&pid).is_some_and(|known| !known.process.has_exited())
    }

    pub fn adopt(&mut self, kernel: &Kernel, process: Process) -> Result<()> {
        if self.is_watched(process.pid) {
            return Ok(());
        }
        ensure!(self.all.len() < MAX_PROCESSES, "no more than {MAX_PROCESSES} processes can be watched together");
        Ok(self.add(kernel, process)?)
    }

    pub fn add_child(&mut self, kernel: &Kernel, pid: Pid) {
        let added = (self.all.len() < MAX_PROCESSES).then(|| self.add(kernel, Process::open(pid)?));
        if !matches!(added, Some(Ok(()))) {
            kernel.forget(pid);
            self.left_out += u64::from(!matches!(added, Some(Err(Error::NoSuchProcess(_) | Error::Zombie(_)))));
        }
    }

    /// The CPU time that the targets have used since the last call. The kernel adds it up thread by thread, so a
    /// crowd's is read less often.
    pub fn take_cpu(&mut self, now: Duration) -> Duration {
        let used = |target: &mut Target| {
            target.next_cpu_reading =
                (now >= target.next_cpu_reading).then(|| now + CPU_READING_PERIOD * target.states.len() as u32)?;
            let cpu = target.process.cpu_time().filter(|_| !target.process.has_exited())?;
            Some(cpu.saturating_sub(std::mem::replace(&mut target.cpu, cpu)))
        };
        self.all.values_mut().filter_map(used).sum()
    }

    /// `births` is how many processes the targets have started so far.
    pub fn poll(&mut self, kernel: &Kernel, births: u64, now: Duration) -> Poll {
        if std::mem::replace(&mut self.births, births) != births || !self.newborn.is_empty() {
            let unknown = kernel.targets().into_iter().filter(|&pid| !self.is_watched(pid));
            let (survivors, newborn): (BTreeSet<_>, _) = unknown.partition(|pid| self.newborn.contains(pid));
            self.newborn = newborn;
            self.born += survivors.len() as u64;
            survivors.into_iter().for_each(|pid| self.add_child(kernel, pid));
        }
        let mut poll = Poll { ended: std::mem::take(&mut self.replaced), ..Poll::default() };
        self.all.retain(|&pid, target| {
            let _ = target.threads.read(&mut target.states);
            if target.exec_id != u64::MAX && target.states.first().is_some_and(|it| it.exec_id != target.exec_id) {
                target.sleepers = Sleepers::default();
                poll.ended.push(pid);
            }
            target.sleepers.update(now, &target.states);
            // The id is checked last: until the process has exited, no other can have taken it over.
            if target.process.has_exited() {
                poll.ended.push(pid);
                return false;
            }
            poll.counters.extend(target.states.iter().map(|state| state.counters));
            if let Some(first) = target.states.first() {
                let switches =
                    first.past_switches + target.states.iter().map(|state| state.counters.switches).sum::<u64>();
                poll.switches += switches.saturating_sub(target.switches.replace(switches).unwrap_or(switches));
                target.process.look_through(first.counters.thread.tid);
                if (target.exec_id, target.layout) != (first.exec_id, first.layout) {
                    poll.remapped.push(pid);
                } else if now >= target.map_expires {
                    poll.expired.insert((target.map_expires, pid));
                }
            }
            true
        });
        self.ended += poll.ended.len() as u64;
        poll
    }

    /// Reads the memory map of a process again. A long map is dear to read, and is kept for longer.
    pub fn remap(&mut self, pid: Pid, catalogue: &mut Catalogue, now: Duration) {
        let Some(target) = self.all.get_mut(&pid) else { return };
        let (Some(first), Ok(space)) = (target.states.first(), catalogue.space_of(&target.process)) else { return };
        if (target.exec_id, target.layout) != (first.exec_id, first.layout) {
            target.globals = Globals::default();
        }
        let executable = target.process.executable().unwrap_or_default().to_string_lossy().into_owned();
        let listing = report::Target { pid, executable };
        if self.listed.len() < MAX_LISTED && !self.listed.contains(&listing) {
            self.listed.push(listing);
        }
        // Go's thread pointers lead into its heap.
        let is_go = space.modules().iter().any(|loaded| loaded.module.image.is_go());
        target.homes = target.states.iter().filter(|_| !is_go).map(|state| state.registers.fs_base).collect();
        target.map_expires = now + MAP_LIFETIME * (1 + space.mapping_count() as u32 / 100);
        (target.space, target.exec_id, target.layout) = (space, first.exec_id, first.layout);
    }
}
