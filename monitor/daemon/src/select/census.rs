//! Keeps track of the host's processes through `/proc`.
//!
//! A scan lists the folder and little more. A process is examined when it is new, and then ever more rarely, since
//! most of those that run another program or move to another cgroup do so at once.

use std::cell::LazyCell;
use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::DirEntryExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{fs, iter};

use procfs::FromRead;
use procfs::process::{Stat, StatFlags};
use racewatch_model::Pid;
use serde::{Deserialize, Serialize};

use super::{Container, Facts, Names, Pod};
use crate::config::Config;

const RAREST_LOOK: Duration = Duration::from_secs(30);

/// The kernel reuses a process id, but not with the same start time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub pid: Pid,
    pub started: u64,
}

impl ProcessId {
    pub fn is_running(self) -> bool {
        identify(self.pid, &stat(self.pid)).is_some_and(|(process, _)| process == self)
    }
}

fn stat(pid: Pid) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

struct Known {
    /// Of its folder in `/proc`. Another process with the same id has another.
    inode: u64,
    first_seen: Duration,
    next_look: Duration,
    /// None for what cannot be watched: kernel threads and zombies.
    identity: Option<(ProcessId, Facts)>,
    service: Option<usize>,
}

pub struct Census {
    known: HashMap<Pid, Known>,
    /// Watching a process takes in its children, so the daemon's own forebears are never chosen.
    forebears: Vec<Pid>,
    own_exe: Option<String>,
}

impl Census {
    pub fn new() -> Self {
        let own = Pid(std::process::id());
        let parent = |&pid: &Pid| stat(pid).map(|stat| Pid(stat.ppid as u32));
        let own_exe = identify(own, &stat(own)).map(|(_, facts)| facts.exe);
        Self { known: HashMap::new(), forebears: iter::successors(Some(own), parent).collect(), own_exe }
    }

    /// The processes of each of the configuration's services. A process belongs to the first that matches it.
    pub fn scan(&mut self, config: &Config, now: Duration) -> Vec<BTreeSet<ProcessId>> {
        let mut chosen = vec![BTreeSet::new(); config.services.len()];
        if chosen.is_empty() {
            return chosen;
        }
        let surroundings = LazyCell::new(|| Surroundings::read(config));
        let mut former = std::mem::take(&mut self.known);
        self.known.reserve(former.len());
        for entry in fs::read_dir("/proc").into_iter().flatten().flatten() {
            let Some(pid) = entry.file_name().to_str().and_then(|name| name.parse().ok()).map(Pid) else { continue };
            let inode = entry.ino();
            let new = Known { inode, first_seen: now, next_look: now, identity: None, service: None };
            let mut known = former.remove(&pid).unwrap_or(new);
            if known.inode != inode {
                (known.inode, known.first_seen, known.next_look) = (inode, now, now);
            }
            if now >= known.next_look && !self.forebears.contains(&pid) {
                self.examine(pid, &mut known, now, |facts| surroundings.service_of(config, facts));
            }
            if let Some((service, (process, _))) = known.service.zip(known.identity.as_ref()) {
                chosen[service].insert(*process);
            }
            self.known.insert(pid, known);
        }
        chosen
    }

    fn examine(&self, pid: Pid, known: &mut Known, now: Duration, service_of: impl Fn(&Facts) -> Option<usize>) {
        let stat = stat(pid);
        if stat.as_ref().is_some_and(|stat| stat.flags & StatFlags::PF_KTHREAD.bits() != 0) {
            (known.next_look, known.identity) = (Duration::MAX, None);
            return;
        }
        let identity = identify(pid, &stat).filter(|(_, facts)| Some(&facts.exe) != self.own_exe.as_ref());
        // A process stays chosen when a deployment points the link in `exe` at the next release.
        if known.identity != identity || known.service.is_none() {
            known.service = identity.as_ref().and_then(|(_, facts)| service_of(facts));
        }
        known.identity = identity;
        known.next_look = now + (now - known.first_seen).min(RAREST_LOOK);
    }
}

fn identify(pid: Pid, stat: &Option<Stat>) -> Option<(ProcessId, Facts)> {
    let started = stat.as_ref()?.starttime;
    let facts = |folder: PathBuf| {
        let (exe, cgroups) = (fs::read_link(folder.join("exe")).ok()?, fs::read(folder.join("cgroup")).ok()?);
        Some(Facts::new(&exe.to_string_lossy(), &String::from_utf8_lossy(&cgroups)))
    };
    // Once the main thread has exited, only the others know.
    let other_threads =
        || fs::read_dir(format!("/proc/{pid}/task")).ok()?.flatten().take(4).find_map(|it| facts(it.path()));
    Some((ProcessId { pid, started }, facts(format!("/proc/{pid}").into()).or_else(other_threads)?))
}

/// What the selectors need to know of the host, as it is at this scan.
struct Surroundings {
    real_exes: Vec<Option<PathBuf>>,
    names: Names,
}

impl Surroundings {
    fn read(config: &Config) -> Self {
        let selectors = config.services.iter().map(|service| &service.selector);
        let needs_names = selectors
            .clone()
            .any(|it| matches!(it.pod, Some(Pod::Name(_))) || matches!(it.container, Some(Container::Name(_))));
        Self {
            real_exes: selectors.map(|it| fs::canonicalize(it.exe.as_ref()?.0.pattern()).ok()).collect(),
            names: if needs_names { Names::read(&config.kubelet_log_dir) } else { Names::default() },
        }
    }

    fn service_of(&self, config: &Config, facts: &Facts) -> Option<usize> {
        let mut services = config.services.iter().zip(&self.real_exes);
        services.position(|(service, real_exe)| service.selector.matches(facts, real_exe.as_deref(), &self.names))
    }
}
