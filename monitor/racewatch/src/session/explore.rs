//! Feeds the search with candidates: looks ahead from samples, compares globals, and names unvisited functions.

use racewatch_code::scan;
use racewatch_engine::Observation;
use racewatch_lookahead::{Foresight, Loaded, Place, Visits, access};
use racewatch_model::report::Action;
use racewatch_model::{Addr, Pid, Sighting, Site, Snapshot, Thread};
use racewatch_probe::ThreadState;

use super::Session;

const CHANGES_AT_ONCE: usize = 32;
const FUNCTIONS_AT_ONCE: usize = 3;
const LARGEST_SCOUTED_FUNCTION: u64 = 4096;

impl Session {
    pub(super) fn look_ahead(&mut self, snapshot: &Snapshot, place: Place) {
        let Some(target) = self.targets.get(snapshot.thread.pid) else { return };
        if !self.tally.sample(&target.space, snapshot) {
            return;
        }
        let Foresight { sightings, nestings, late_stores, offspring } =
            self.lookahead.explore(target.view(), snapshot, place);
        let Visits { stores, locals } = target.homes.visits(&sightings);
        let thread @ Thread { pid, .. } = snapshot.thread;
        sightings.iter().for_each(|sighting| self.tally.ran_in(sighting.access.site.module));
        self.observe(Observation::Foreseen { thread, sightings: &sightings });
        late_stores
            .into_iter()
            .chain(stores)
            .for_each(|store| self.observe(Observation::ForeignStore { thread, store }));
        offspring.iter().for_each(|offspring| self.observe(Observation::Spawning { parent: thread, offspring }));
        locals.into_iter().for_each(|bytes| self.observe(Observation::Changed { pid, bytes, in_runtime: false }));
        nestings.into_iter().for_each(|locks| self.observe(Observation::Nested { thread, locks }));
    }

    pub(super) fn look_ahead_of_sleeper(&mut self, thread: Thread) {
        let states = self.targets.get(thread.pid).map_or(&[][..], |target| &target.states);
        if let Some(snapshot) = states.iter().find(|state| state.counters.thread == thread).map(ThreadState::snapshot) {
            self.look_ahead(&snapshot, Place::Random);
        }
    }

    pub(super) fn precise_sample(&mut self, thread: Thread, ip: Addr, address: Addr) {
        let Some(space) = self.targets.get(thread.pid).map(|target| &target.space) else { return };
        let Some(loaded) = space.module_at(ip).filter(|loaded| !loaded.module.is_runtime) else { return };
        if let [access] = access::at(&loaded.module, loaded.site(ip).address)[..]
            && access.operand.base != Some(racewatch_model::Reg::RSP)
        {
            let bytes = Some(space.bytes(address, access.operand.least_size()));
            let sighting = Sighting { bytes, ..access::sighting(&loaded.module, access) };
            self.observe(Observation::Sampled { thread, sighting });
        }
    }

    pub(super) fn survey(&mut self, pid: Pid) {
        let now = self.now();
        let Some(target) = self.targets.get_mut(pid) else { return };
        let changed = target.globals.changes(&target.space, |address, buffer| target.process.read(address, buffer));
        for address in self.rng.choose_multiple(changed, CHANGES_AT_ONCE) {
            let in_runtime = target.space.module_at(address).is_some_and(|loaded| is_runtime_data(loaded, address));
            self.search.observe(now, Observation::Changed { pid, bytes: target.space.bytes(address, 1), in_runtime });
        }

        // Choosing at random over code, not over executions, gives cold code its turn.
        let programs: Vec<_> = target.space.modules().iter().filter(|loaded| !loaded.module.is_runtime).collect();
        let in_use: Vec<_> = programs.into_iter().filter(|loaded| self.tally.has_run(loaded.module.id)).collect();
        let Some(module) = self.rng.choice(in_use).map(|loaded| &loaded.module) else { return };
        for _ in 0..FUNCTIONS_AT_ONCE {
            let index = self.rng.usize(..module.image.function_count().max(1));
            let Some(function) = module.image.function_by_index(index) else { continue };
            let entry = Site { module: module.id, address: function.start };
            let could_race = |site: &scan::StaticSite| site.action == Action::Write && !site.atomic && !site.locked;
            if !self.lookahead.has_visited(entry)
                && !module.runs_runtime_at(entry.address)
                && (function.end.0 - function.start.0 > LARGEST_SCOUTED_FUNCTION
                    || scan::takes_lock(&module.image, function.clone())
                    || scan::function(&module.image, function).iter().any(could_race))
            {
                self.search.observe(now, Observation::Unvisited { pid, entry });
            }
        }
    }
}

fn is_runtime_data(loaded: &Loaded, address: Addr) -> bool {
    let (image, at) = (&loaded.module.image, loaded.site(address).address);
    loaded.module.is_runtime
        || image.is_go() && image.symbol_at(at).is_none_or(|symbol| symbol.name.starts_with("runtime."))
}
