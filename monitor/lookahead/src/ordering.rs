//! Whether anything could order the accesses of two threads.

use racewatch_model::{Addr, Site, Snapshot};
use rustc_hash::FxHashSet;

use crate::trace::Trace;
use crate::walk::Manner;
use crate::{Lookahead, OBJECT_SIZE, View};

impl Lookahead {
    /// Follows each thread until it is back at its site. An edge needs a word or a lock that the first releases and the
    /// second acquires, or a call by each that may wait for the other. In doubt there is one.
    pub fn may_be_ordered(&mut self, view: View, address: Addr, sides: [(Site, &Snapshot); 2]) -> bool {
        let [first, second] = sides.map(|(_, snapshot)| self.follow(view, snapshot, None, Manner::Following));
        let comes_round = [&first, &second]
            .into_iter()
            .zip(sides)
            .all(|(trace, (site, _))| trace.steps.iter().any(|step| step.point.site == site && step.time() > 1));
        // The two may be on different objects, each with a lock of its own.
        let are_locked = sides.iter().all(|&(_, snapshot)| {
            let held = self.held(view, snapshot);
            held.iter().any(|it| !it.shared && !self.holds_as_reader(view, snapshot, it.lock))
        });
        let others = |site: Site| sides.iter().all(|side| side.0 != site);
        let stores = first.steps.iter().filter(|step| step.access().writes() && others(step.point.site));
        let [ours, theirs] = [(&first, sides[0].1), (&second, sides[1].1)].map(|(trace, snapshot)| {
            let held = self.held(view, snapshot).into_iter().map(|holding| holding.lock);
            let locks = held.chain(trace.sections.all.iter().map(|it| it.lock.address));
            locks.filter(|&lock| !only_shares(&first, lock) || !only_shares(&second, lock)).collect::<Vec<_>>()
        });
        let released: FxHashSet<_> = stores.filter_map(|step| step.address()).chain(ours).collect();
        let loads =
            second.steps.iter().filter(|step| (step.tested.is_some() || step.is_followed) && others(step.point.site));
        let mut acquired = loads.filter_map(|step| step.address()).chain(theirs);
        !comes_round
            || are_locked
            || first.calls_kernel && second.calls_kernel
            || first.frees.iter().any(|block| address.0.wrapping_sub(block.0) < OBJECT_SIZE)
            || acquired.any(|word| released.contains(&word))
    }
}

/// Whether the run takes the lock, and always as a reader.
fn only_shares(trace: &Trace, lock: Addr) -> bool {
    let mut taken = trace.sections.all.iter().filter(|it| it.lock.address == lock && it.acquired.is_some()).peekable();
    taken.peek().is_some() && taken.all(|it| it.shared)
}
