//! Finds accesses to the stacks and thread-local data of other threads. No run records its own thread's, so such an
//! access would seem to have no partner.

use racewatch_model::{Bytes, Form, Sighting};

use crate::memory::THREAD_LOCAL_REACH;

/// A thread's stack lies below its thread-local data. Further down may be other memory, where stacks are small.
const STACK_REACH: u64 = 64 << 10;

/// The thread pointers of a process, in order.
#[derive(Default)]
pub struct Homes(Vec<u64>);

#[derive(Debug, Default, PartialEq)]
pub struct Visits {
    /// Stores with no lock to another thread's stack or thread-local data.
    pub stores: Vec<Sighting>,
    /// Thread-local data of another thread that is read. Its owner is likely to write it.
    pub locals: Vec<Bytes>,
}

impl FromIterator<u64> for Homes {
    fn from_iter<I: IntoIterator<Item = u64>>(thread_pointers: I) -> Self {
        let mut sorted = Vec::from_iter(thread_pointers);
        sorted.sort_unstable();
        Self(sorted)
    }
}

impl Homes {
    pub fn visits(&self, sightings: &[Sighting]) -> Visits {
        let mut visits = Visits::default();
        for sighting in sightings {
            let Some(bytes) = sighting.bytes.filter(|bytes| !bytes.global) else { continue };
            let above = self.0.get(self.0.partition_point(|&pointer| pointer <= bytes.address.0));
            let Some(depth) = above.map(|pointer| pointer - bytes.address.0) else { continue };
            match sighting.access.form {
                Form::Atomic | Form::Entry(_) => {}
                _ if !sighting.access.writes() => visits.locals.extend((depth <= THREAD_LOCAL_REACH).then_some(bytes)),
                _ if depth <= STACK_REACH && !sighting.locks.has_exclusive() => visits.stores.push(*sighting),
                _ => {}
            }
        }
        visits
    }
}

#[cfg(test)]
mod tests {
    use racewatch_model::report::Action;
    use racewatch_model::{Access, Addr, FileAddr, Length, ModuleId, Operand, Pid, Site};

    use super::*;
    use crate::Space;

    #[test]
    fn only_what_lies_just_below_a_thread_pointer_is_visited() {
        let (homes, space) = (Homes::from_iter([9 << 20, 1 << 20]), Space::new(Pid(1), Vec::new(), Vec::new()));
        let counts = |action, form, address| {
            let (site, operand) =
                (Site { module: ModuleId(0), address: FileAddr(0) }, Operand::at(None, 0, Length::Bytes(8)));
            let access = Access { site, action, operand, form, stored: None, next: None };
            let visits = homes.visits(&[Sighting::bare(access, Some(space.bytes(Addr(address), 8)))]);
            (visits.stores.len(), visits.locals.len())
        };
        let [local, on_stack, descriptor, far] = [(1 << 20) - 8, (9 << 20) - 9000, 1 << 20, 5 << 20];
        let all = [local, on_stack, descriptor, far];
        assert_eq!(all.map(|at| counts(Action::Write, Form::Plain, at)), [(1, 0), (1, 0), (0, 0), (0, 0)]);
        assert_eq!(all.map(|at| counts(Action::Read, Form::Plain, at)), [(0, 1), (0, 0), (0, 0), (0, 0)]);
        assert_eq!(counts(Action::Write, Form::Atomic, local), (0, 0));
    }
}
