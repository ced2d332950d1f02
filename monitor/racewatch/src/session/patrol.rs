//! Keeps a watchpoint on a guarded variable. The guard's own accesses no longer collide with anything, so an access
//! that it has missed shows only by coming to the same bytes.

use racewatch_lookahead::{Loaded, Module, Space};
use racewatch_model::report::{Action, Event, Finding, Frame, Kind, Storage, is_same_module};
use racewatch_model::{Access, BuildId, Bytes, FileAddr, Site};
use racewatch_symbols::demangle;

use super::Session;

fn module<'a>(space: &'a Space, build_id: Option<&BuildId>, path: &str) -> Option<&'a Loaded> {
    let is_it =
        |module: &Module| is_same_module((module.image.build_id(), &module.path.to_string_lossy()), (build_id, path));
    space.modules().iter().find(|loaded| is_it(&loaded.module))
}

fn site(space: &Space, frame: &Frame) -> Option<Site> {
    let loaded = module(space, frame.build_id.as_ref(), &frame.module)?;
    Some(Site { module: loaded.module.id, address: frame.address })
}

/// Debug information can take long to fetch, and is not needed.
fn frame(module: &Module, address: FileAddr) -> Frame {
    Frame {
        module: module.path.to_string_lossy().into_owned(),
        build_id: module.image.build_id().cloned(),
        address,
        function: module.image.symbol_at(address).map(|symbol| demangle(symbol.name)),
        ..Frame::default()
    }
}

impl Session {
    /// The accesses to the finding's variable that would conflict with it, and that it does not have.
    pub fn patrol(&mut self, finding: &Finding) -> Vec<Event> {
        let (true, [first, remote, ..]) =
            (matches!(finding.kind, Kind::DataRace | Kind::AtomicityViolation), &finding.events[..])
        else {
            return Vec::new();
        };
        let minds_reads = remote.action == Action::Read || finding.events.len() == 2 && first.action == Action::Read;
        let mut missed: Vec<Event> = Vec::new();
        for space in self.targets.iter().map(|target| &target.space) {
            let known: Vec<_> =
                finding.events.iter().chain(&finding.related).filter_map(|it| site(space, it.stack.first()?)).collect();
            let latest = known.iter().find_map(|&site| self.search.latest_access(space.pid, site));
            let Some(bytes) = global(space, finding).or(latest.map(|(_, bytes)| bytes)) else { continue };
            // A heap object's address may have been another type's.
            let is_same_field =
                |other: &Access| latest.is_some_and(|(own, _)| other.operand.displacement == own.operand.displacement);
            for (thread, access) in self.search.patrol(space.pid, bytes) {
                let stack = vec![frame(&self.catalogue.get(access.site.module).module, access.site.address)];
                if (access.writes() || minds_reads)
                    && (bytes.global || is_same_field(&access))
                    && !known.contains(&access.site)
                    && missed.iter().all(|event| event.stack != stack)
                {
                    let (size, action) = (Some(access.operand.least_size()), access.action);
                    let (thread_name, via, object, holding, blocked_by) = Default::default();
                    let (thread, process) = (thread.tid, Some(thread.pid));
                    missed.push(Event {
                        thread,
                        thread_name,
                        process,
                        action,
                        size,
                        via,
                        object,
                        holding,
                        blocked_by,
                        stack,
                    });
                }
            }
        }
        missed
    }
}

fn global(space: &Space, finding: &Finding) -> Option<Bytes> {
    let Some(Storage::Global { module: path, build_id, address }) = &finding.storage else { return None };
    let loaded = module(space, build_id.as_ref(), path)?;
    Some(space.bytes(loaded.runtime_address(*address), 1))
}
