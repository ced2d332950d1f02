//! Enters the nestings of real threads into the lock-order graph, and reports its cycles.

use racewatch_engine::Observation;
use racewatch_engine::locks::Cause;
use racewatch_model::report::Action;
use racewatch_model::{Lock, Nesting, Snapshot, WatchId};

use super::describe::{Deed, NamedLock, Tale};
use super::{Session, kind_of};

impl Session {
    /// For a thread that stands before an outer acquisition.
    pub(in crate::session) fn take_nestings(&mut self, watch: WatchId, snapshot: &Snapshot) {
        let (now, Some(target)) = (self.now(), self.targets.get(snapshot.thread.pid)) else { return };
        let (view, mut nestings) = (target.view(), self.lookahead.nestings(target.view(), snapshot));
        nestings.retain(|nesting| !self.locks.order.knows(nesting));
        if nestings.is_empty() {
            return;
        }
        let held = self.locks.holders.held(&mut self.lookahead, view, snapshot, |_| true);
        let gates =
            held.iter().map(|it| Lock { address: it.lock, location: view.space.location(it.lock), shared: it.shared });
        for mut nesting in nestings {
            nesting
                .gates
                .extend(gates.clone().filter(|gate| nesting.locks.iter().all(|it| it.location != gate.location)));
            let is_lasting = nesting.locks.iter().all(|lock| view.space.module_at(lock.address).is_some());
            let Some(cycle) = self.locks.order.add(now, nesting, is_lasting) else { continue };
            let mut places: Vec<_> = cycle.iter().map(|nesting| nesting.stacks[1].clone()).collect();
            places.sort_unstable();
            places.dedup();
            if self.locks.inversions.insert(places) {
                let deeds =
                    (0..cycle.len()).flat_map(|n| self.deeds_of(&cycle[n], &cycle[(n + 1) % cycle.len()])).flatten();
                let tale = Tale { cause: Cause::Inversion, time: now, deeds: deeds.collect(), stuck: Vec::new() };
                self.explainer.lock_bug(tale);
            }
        }
        self.observe(Observation::NewNesting(watch));
    }

    fn deeds_of(&self, nesting: &Nesting, next: &Nesting) -> Option<[Deed; 2]> {
        let space = &self.targets.get(nesting.thread.pid)?.space;
        let name =
            |lock: &Lock, stack| NamedLock::new(&self.catalogue, space, lock.address, kind_of(lock.shared), stack);
        let deed = |n: usize| {
            let (stack, thread_name) = (&nesting.stacks[n], nesting.thread_name.clone());
            Deed::new(
                nesting.thread,
                thread_name,
                Action::Acquire,
                name(&nesting.locks[n], Some(stack)),
                stack,
                &self.catalogue,
            )
        };
        let holding = nesting.held().map(|lock| name(lock, None)).collect();
        Some([deed(0), Deed { holding, blocked_by: vec![next.thread.tid], ..deed(1) }])
    }
}
