//! Which builds a service runs. A finding stops alerting when code on its stacks has been replaced.

use std::collections::{BTreeMap, BTreeSet};

use racewatch_model::report::file_name;
use serde::{Deserialize, Serialize};

/// A module that the service has run without for this many seconds is no longer part of it.
const FORGOTTEN_AFTER: u64 = 24 * 3600;
const MAX_MODULES: usize = 2048;

/// One version of an executable or a library.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Build {
    pub module: String,
    /// The ELF build ID, or something else that changes with the file.
    pub id: String,
}

impl Build {
    /// A module is named without its folder or its library version, as both change from release to release.
    pub fn new(path: &str, id: String) -> Self {
        let file = file_name(path.trim_end_matches(" (deleted)"));
        Self { module: file.split_once(".so.").map_or(file.into(), |(name, _)| format!("{name}.so")), id }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Running(BTreeMap<String, Module>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Module {
    ids: BTreeSet<String>,
    last_seen: u64,
    /// It was seen in a selected process, and not only on a finding's stack.
    is_listed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Supersession {
    None,
    /// A build that was running has given way to another.
    Some,
}

impl Running {
    /// Takes in what the service's processes have loaded now. A module that they lack keeps its last builds for a
    /// while: it may be a plugin, or belong to a process that comes and goes.
    pub fn observe(&mut self, loaded: &BTreeSet<Build>, now: u64) -> Supersession {
        let mut supersession = Supersession::None;
        let loaded: Vec<_> = loaded.iter().collect();
        for builds in loaded.chunk_by(|one, other| one.module == other.module) {
            let ids: BTreeSet<_> = builds.iter().map(|build| build.id.clone()).collect();
            if self.0.get(&builds[0].module).is_some_and(|old| !old.ids.is_subset(&ids)) {
                supersession = Supersession::Some;
            }
            self.0.insert(builds[0].module.clone(), Module { ids, last_seen: now, is_listed: true });
        }
        if !loaded.is_empty() {
            let lifetime = if self.0.len() > MAX_MODULES { 0 } else { FORGOTTEN_AFTER };
            self.0.retain(|_, module| now.saturating_sub(module.last_seen) <= lifetime);
        }
        supersession
    }

    /// A finding proves that its code runs, though nobody may have listed it: it can be in a child process.
    pub(crate) fn vouch_for(&mut self, builds: &BTreeSet<Build>, now: u64) {
        for build in builds {
            let module = self.0.entry(build.module.clone()).or_default();
            if !module.is_listed {
                module.ids.retain(|id| builds.iter().any(|other| other.id == *id));
            }
            module.ids.insert(build.id.clone());
            module.last_seen = now;
        }
    }

    pub fn includes(&self, builds: &BTreeSet<Build>) -> bool {
        builds.iter().all(|build| self.0.get(&build.module).is_some_and(|module| module.ids.contains(&build.id)))
    }

    pub fn builds(&self) -> impl Iterator<Item = Build> {
        self.0.iter().flat_map(|(module, it)| it.ids.iter().map(|id| Build { module: module.clone(), id: id.clone() }))
    }
}
