//! The search's progress by build ID, so that it outlasts a restart.

use racewatch_lookahead::access;
use racewatch_model::{FileAddr, Lesson};

use super::Session;

impl Session {
    pub fn lessons(&self) -> Vec<Lesson> {
        let within_a_module = self.search.progress().filter(|([write, other], ..)| write.0.module == other.0.module);
        let lessons = within_a_module.filter_map(|([(write, _), (other, _)], standing, tries)| {
            let build_id = self.catalogue.get(write.module).module.image.build_id()?.clone();
            Some(Lesson { build_id, write: write.address, other: other.address, standing, tries })
        });
        lessons.collect()
    }

    /// Each is applied once a process has mapped its build.
    pub fn learn(&mut self, lessons: Vec<Lesson>) {
        self.unapplied.extend(lessons);
        self.one_off(Self::apply_lessons);
    }

    pub(super) fn apply_lessons(&mut self) {
        for (pid, loaded) in
            self.targets.iter().flat_map(|it| it.space.modules().iter().map(|loaded| (it.space.pid, loaded)))
        {
            let module = &loaded.module;
            for lesson in self.unapplied.extract_if(.., |lesson| module.image.build_id() == Some(&lesson.build_id)) {
                // A stored address is trusted in nothing: a breakpoint must lie at the start of an instruction.
                let sighting = |at: FileAddr, last: bool| {
                    let accesses = access::at(module, at);
                    let access = if last { accesses.last() } else { accesses.first() };
                    Some(access::sighting(module, *access?)).filter(|_| access::starts_instruction(module, at))
                };
                if let Some((write, other)) = sighting(lesson.write, false).zip(sighting(lesson.other, true))
                    && write.access.writes()
                {
                    self.search.resume(pid, [write, other], lesson.standing, lesson.tries);
                }
            }
        }
    }
}
