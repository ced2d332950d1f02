//! The search's progress by build ID, so that it outlasts a restart and is shared in a fleet.

use std::collections::BTreeMap;
use std::time::Duration;

use racewatch_engine::Search;
use racewatch_lookahead::{Module, access};
use racewatch_model::{BuildId, FileAddr, Lease, Lesson, Pid};

use super::Session;

/// The part of the budget that may go into lessons that come while the search runs.
const STUDY_SHARE: f64 = 0.2;

impl Session {
    pub fn lessons(&self) -> Vec<Lesson> {
        let within_a_module = self.search.progress().filter(|([write, other], ..)| write.0.module == other.0.module);
        let lessons = within_a_module.filter_map(|([(write, _), (other, _)], standing, tries)| {
            let build_id = self.catalogue.get(write.module).module.image.build_id()?.clone();
            Some(Lesson { build_id, write: write.address, other: other.address, standing, tries })
        });
        lessons.collect()
    }

    /// As part of starting up. Each is applied once a process has mapped its build.
    pub fn learn(&mut self, lessons: Vec<Lesson>) {
        self.unapplied.extend(lessons);
        self.one_off(Self::apply_lessons);
    }

    /// Takes as many lessons from the end of the list as a part of the budget for `span` pays for.
    pub fn study(&mut self, lessons: &mut Vec<Lesson>, span: Duration) {
        let end = self.meter.clock() + span.mul_f64(self.settings.budget.0 * STUDY_SHARE);
        while self.meter.clock() < end
            && let Some(lesson) = lessons.pop()
        {
            let mut spaces = self.targets.iter().map(|target| &target.space);
            let mapped = spaces.find_map(|space| {
                let is_of_build = |module: &&Module| module.image.build_id() == Some(&lesson.build_id);
                Some((space.pid, space.modules().iter().map(|loaded| &*loaded.module).find(is_of_build)?))
            });
            mapped.into_iter().for_each(|(pid, module)| resume(&mut self.search, pid, module, &lesson));
        }
    }

    /// Replaces the leases.
    pub fn lease(&mut self, leases: &BTreeMap<BuildId, Lease>) {
        let modules = self.catalogue.entries().iter().map(|entry| &entry.module);
        self.search.lease(modules.filter_map(|it| Some((it.id, *leases.get(it.image.build_id()?)?))).collect());
    }

    pub(super) fn apply_lessons(&mut self) {
        for (pid, loaded) in
            self.targets.iter().flat_map(|it| it.space.modules().iter().map(|loaded| (it.space.pid, loaded)))
        {
            let module = &loaded.module;
            for lesson in self.unapplied.extract_if(.., |lesson| module.image.build_id() == Some(&lesson.build_id)) {
                resume(&mut self.search, pid, module, &lesson);
            }
        }
    }
}

/// A lesson's addresses are trusted in nothing: a breakpoint must lie at the start of an instruction.
fn resume(search: &mut Search, pid: Pid, module: &Module, lesson: &Lesson) {
    let sighting = |at: FileAddr, last: bool| {
        let accesses = access::starts_instruction(module, at).then(|| access::at(module, at))?;
        Some(access::sighting(module, *if last { accesses.last() } else { accesses.first() }?))
    };
    if let Some((write, other)) = sighting(lesson.write, false).zip(sighting(lesson.other, true))
        && write.access.writes()
    {
        search.resume(pid, [write, other], lesson.standing, lesson.tries);
    }
}
