//! Counts what the samples could and could not see, for the report's list of blind spots.

use racewatch_lookahead::Space;
use racewatch_model::{Addr, ModuleId, Snapshot};
use rustc_hash::FxHashSet;

#[derive(Default)]
pub struct Tally {
    samples: u64,
    outside_modules: u64,
    sampled: FxHashSet<ModuleId>,
    pub undecoded_collisions: u64,
}

impl Tally {
    /// False if the sample is in no known module, so that nothing can be made of it.
    pub fn sample(&mut self, space: &Space, snapshot: &Snapshot) -> bool {
        let module = space.module_at(Addr(snapshot.registers.ip));
        self.samples += 1;
        self.outside_modules += u64::from(module.is_none());
        module.is_some()
    }

    pub fn ran_in(&mut self, module: ModuleId) {
        self.sampled.insert(module);
    }

    pub fn has_run(&self, module: ModuleId) -> bool {
        self.sampled.contains(&module)
    }

    pub fn blind(&self) -> Vec<String> {
        let share = 100 * self.outside_modules / self.samples.max(1);
        let generated = format!(
            "{share}% of the samples were in code that has no ELF file, such as a JIT's, which is not searched."
        );
        let undecoded = format!(
            "Collisions that were dropped, as an instruction could not be decoded: {}.",
            self.undecoded_collisions
        );
        [(share >= 5, generated), (self.undecoded_collisions > 0, undecoded)]
            .into_iter()
            .filter(|note| note.0)
            .map(|note| note.1)
            .collect()
    }
}
