//! Lock bugs. Hangs are read from the listing of threads and from their memory, which costs the target nothing.
//! Lock orders come from real threads, caught just before they nest two locks.

mod blocked;
mod describe;
mod futex;
mod graph;
mod hangs;
mod nestings;
mod sleepers;
mod wakeups;

use racewatch_engine::locks::{LockFindings, LockOrder};
use racewatch_lookahead::{Holding, Lookahead, View, stack};
use racewatch_model::report::ObjectKind;
use racewatch_model::{Site, Snapshot};
use rustc_hash::FxHashSet;

pub use self::describe::{Deed, NamedLock, Names, Tale};
pub use self::sleepers::Sleepers;
use super::Session;

/// Past this many stacks, what is known about them is forgotten.
const REMEMBERED_STACKS: usize = 4000;

#[derive(Default)]
pub struct Locks {
    pub findings: LockFindings,
    pub order: LockOrder,
    holders: Holders,
    /// The inner acquisitions of each cycle of lock orders that has been explained.
    inversions: FxHashSet<Vec<Vec<Site>>>,
}

#[derive(Default)]
pub struct Holders {
    /// Stacks under which no lock is held. Thousands of threads may have one and the same.
    bare: FxHashSet<Vec<Site>>,
}

impl Holders {
    /// Those that `counts` accepts of the locks that the thread is going to release.
    fn held(
        &mut self,
        lookahead: &mut Lookahead,
        view: View,
        snapshot: &Snapshot,
        counts: impl Fn(&Holding) -> bool,
    ) -> Vec<Holding> {
        let stack = stack::sites(view, snapshot);
        if self.bare.contains(&stack) {
            return Vec::new();
        }
        let mut held = lookahead.held(view, snapshot);
        held.retain(counts);
        if self.bare.len() >= REMEMBERED_STACKS {
            self.bare.clear();
        }
        self.bare.extend(held.is_empty().then_some(stack));
        held
    }
}

pub fn kind_of(shared: bool) -> ObjectKind {
    if shared { ObjectKind::ReadLock } else { ObjectKind::Mutex }
}

impl Session {
    pub(super) fn locks_held(&mut self, snapshot: &Snapshot) -> Vec<NamedLock> {
        let Some(target) = self.targets.get(snapshot.thread.pid) else { return Vec::new() };
        let held = self.locks.holders.held(&mut self.lookahead, target.view(), snapshot, |_| true);
        let name = |it: &Holding| {
            let shared = it.shared || self.lookahead.holds_as_reader(target.view(), snapshot, it.lock);
            NamedLock::new(&self.catalogue, &target.space, it.lock, kind_of(shared), None)
        };
        held.iter().filter(|holding| holding.is_sure).map(name).collect()
    }
}
