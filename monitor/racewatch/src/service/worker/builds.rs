//! Which builds the service's processes have loaded.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use anyhow::Result;
use racewatch_code::Image;
use racewatch_daemon::protocol::News;
use racewatch_daemon::select::ProcessId;
use racewatch_model::Mapping;
use racewatch_model::report::{Finding, Frame};
use racewatch_probe::{Process, scheduling};
use racewatch_store::Build;

use super::{open, tell};

/// Reading processes again may take this part of the budget.
const REFRESH_SHARE: f64 = 0.03;
const RAREST_REFRESH: Duration = Duration::from_secs(10);

/// By device and inode, which no other file can have while the process maps this one.
type Loaded = HashMap<(u64, u64), Build>;

#[derive(Default)]
pub struct Builds {
    /// The one that was read longest ago is first.
    processes: VecDeque<(ProcessId, Loaded)>,
    told: BTreeSet<Build>,
    next_refresh: Duration,
}

impl Builds {
    pub fn follow(&mut self, processes: &BTreeSet<ProcessId>) -> Result<()> {
        self.processes.retain(|(id, _)| processes.contains(id));
        for &id in processes {
            if self.processes.iter().all(|(known, _)| *known != id) {
                self.processes.push_front((id, read(id, &Loaded::new()).unwrap_or_default()));
            }
        }
        self.tell()
    }

    /// Reads one process again, since it may have loaded a library or run another program.
    pub fn refresh(&mut self, budget: f64) -> Result<()> {
        let (now, began) = (scheduling::now(), scheduling::thread_cpu_time());
        if now < self.next_refresh {
            return Ok(());
        }
        if let Some((id, known)) = self.processes.pop_front() {
            self.processes.push_back((id, read(id, &known).unwrap_or(known)));
        }
        let affordable = (scheduling::thread_cpu_time() - began).as_secs_f64() / (REFRESH_SHARE * budget);
        self.next_refresh = now + Duration::from_secs_f64(affordable.min(RAREST_REFRESH.as_secs_f64()));
        self.tell()
    }

    fn tell(&mut self) -> Result<()> {
        let all: BTreeSet<_> = self.processes.iter().flat_map(|(_, loaded)| loaded.values()).collect();
        if all.is_empty() || all.iter().copied().eq(&self.told) {
            return Ok(());
        }
        self.told = all.into_iter().cloned().collect();
        tell(News::Builds(self.told.clone()))
    }

    /// The code on a finding's stacks.
    pub fn of(&self, finding: &Finding) -> BTreeSet<Build> {
        let build = |frame: &Frame| {
            let build = Build::new(&frame.module, frame.build_id.clone().map(|id| id.0).unwrap_or_default());
            let listed = || self.told.iter().find(|listed| listed.module == build.module).cloned();
            if build.id.is_empty() { listed() } else { Some(build) }
        };
        // The vDSO has a build ID too, but is the kernel's.
        let frames = finding.events.iter().flat_map(|event| &event.stack).filter(|it| it.module.starts_with('/'));
        frames.filter_map(build).collect()
    }
}

fn read(id: ProcessId, known: &Loaded) -> Option<Loaded> {
    let process = open(id).ok()??;
    let mappings = process.mappings().ok().filter(|mappings| !mappings.is_empty())?;
    let code = mappings.iter().filter(|mapping| mapping.executable && mapping.inode != 0);
    let entry = |mapping: &Mapping| {
        let file = (mapping.device, mapping.inode);
        Some((file, known.get(&file).cloned().or_else(|| identify(&process, mapping))?))
    };
    let loaded = code.filter_map(entry).collect();
    // What a process shows as it exits is no news.
    (!process.has_exited()).then_some(loaded)
}

/// A file with no build ID is known by its size and its time.
fn identify(process: &Process, mapping: &Mapping) -> Option<Build> {
    let file = process.mapped_file(mapping).ok()?;
    let stamp = file.metadata().map(|it| format!("{}-{}.{}", it.len(), it.mtime(), it.mtime_nsec())).ok()?;
    let id = Image::open(file).ok()?.build_id().map_or(stamp, |id| id.0.clone());
    Some(Build::new(&mapping.path.to_string_lossy(), id))
}
