//! Reports the cycles of a process's wait-for graph.
//!
//! Locks are read between two listings in which every thread of a cycle sleeps and has not run, so nothing that was
//! read can have changed.

use std::time::Duration;

use racewatch_engine::locks::{Cause, Hang, Wait, hangs};
use racewatch_lookahead::stack;
use racewatch_model::report::{Action, ObjectKind};
use racewatch_model::{Pid, Site, Tid};
use racewatch_probe::ThreadState;
use rustc_hash::FxHashMap;

use super::Session;
use super::blocked::{Blocked, Owner};
use super::describe::{Deed, NamedLock, Tale};
use super::graph::{GONE, Graph, Reason, is_gone};
use super::sleepers::{Sleep, Sleepers};
use crate::session::catalogue::Catalogue;

const MAX_STUCK_GROUPS: usize = 16;

impl Session {
    pub(in crate::session) fn look_for_hangs(&mut self, pid: Pid) -> Option<()> {
        let now = self.now();
        let mut sleepers = std::mem::take(&mut self.targets.get_mut(pid)?.sleepers);
        let target = self.targets.get(pid)?;
        sleepers.classify(target.view(), &target.states);
        let is_new_wait = |sleep: &Sleep| !sleep.is_reported && sleep.blocked.is_some_and(Blocked::is_lock);
        let joins =
            sleepers.all.values().filter(|it| !it.is_reported && matches!(it.blocked, Some(Blocked::Join { .. })));
        if joins.count() > 1 || sleepers.all.values().any(is_new_wait) {
            self.explain_hangs(pid, now, &mut sleepers);
        }
        self.look_for_lost_wakeups(pid, &mut sleepers);
        self.targets.get_mut(pid)?.sleepers = sleepers;
        Some(())
    }

    fn explain_hangs(&mut self, pid: Pid, now: Duration, sleepers: &mut Sleepers) -> Option<()> {
        let began = self.meter.clock();
        let target = self.targets.get(pid)?;
        let mut graph = Graph::new(target, sleepers, &mut self.lookahead, &mut self.locks.holders, now);
        let (mut listing, mut has_explained) = (None, false);
        for hang in hangs(&graph.waits) {
            let is_known = graph.actors(&hang).iter().any(|tid| graph.sleepers.all[tid].is_reported);
            if is_known || graph.persists(&hang, listing.get_or_insert_with(|| target.list())) {
                if !is_known {
                    self.explainer.lock_bug(graph.tale(&hang, now, &self.catalogue));
                    has_explained = true;
                }
                for tid in hang.cycle.iter().chain(&hang.behind) {
                    graph.sleepers.all.entry(*tid).and_modify(|sleep| sleep.is_reported = true);
                }
            }
        }
        has_explained.then(|| self.meter.set_apart_since(began))
    }
}

impl Graph<'_> {
    /// The living threads that make the hang: its cycle or, if an owner has gone, the first that waits for it.
    fn actors<'h>(&self, hang: &'h Hang) -> &'h [Tid] {
        if is_gone(hang.cycle[0]) { &hang.behind[..hang.behind.len().min(1)] } else { &hang.cycle }
    }

    fn persists(&self, hang: &Hang, listing: &[ThreadState]) -> bool {
        let switches: FxHashMap<_, _> = listing
            .iter()
            .filter(|it| it.call.is_some())
            .map(|it| (it.counters.thread.tid, it.counters.switches))
            .collect();
        let actors = self.actors(hang);
        !actors.is_empty()
            && actors.iter().all(|tid| switches.get(tid) == Some(&self.sleepers.all[tid].switches))
            && !listing.iter().any(|state| Tid(state.own_tid | GONE) == hang.cycle[0])
            && (!is_gone(hang.cycle[0])
                || listing.last().is_some_and(|it| it.is_youngest) && self.is_still_abandoned(actors[0], hang.cycle[0]))
    }

    /// An owner may have released the lock, woken another waiter and exited since the lock was read.
    fn is_still_abandoned(&self, waiter: Tid, gone: Tid) -> bool {
        let owner = match self.sleepers.all[&waiter].blocked {
            Some(Blocked::Mutex { owner, .. }) => owner,
            Some(Blocked::RwLock { lock, .. }) => Owner::of_rwlock(lock),
            _ => return false,
        };
        owner.read(self.view) == Some(gone.0 & !GONE)
    }

    fn deed(&self, tid: Tid, action: Action, object: NamedLock, stack: Vec<Site>, catalogue: &Catalogue) -> Deed {
        let snapshot = self.state(tid).snapshot();
        Deed::new(snapshot.thread, snapshot.name, action, object, &stack, catalogue)
    }

    fn wait(&self, waiter: Tid, blocker: Tid, catalogue: &Catalogue) -> Deed {
        let (reason, stack) =
            (self.reasons[&(waiter, blocker)], stack::sites(self.view, &self.state(waiter).snapshot()));
        let object = match reason.kind {
            ObjectKind::Thread => NamedLock::thread(blocker),
            kind => NamedLock::new(catalogue, self.view.space, reason.object, kind, Some(&stack)),
        };
        Deed { blocked_by: vec![Tid(blocker.0 & !GONE)], ..self.deed(waiter, Action::Wait, object, stack, catalogue) }
    }

    fn tale(&mut self, hang: &Hang, time: Duration, catalogue: &Catalogue) -> Tale {
        let (actors, cycle, mut deeds) = (self.actors(hang), &hang.cycle, Vec::new());
        for (n, &thread) in actors.iter().enumerate() {
            let (before, after) = (cycle[(n + cycle.len() - 1) % cycle.len()], cycle[(n + 1) % cycle.len()]);
            let mut wait = self.wait(thread, after, catalogue);
            if let Some(&Reason { object, held_as: Some(kind), .. }) = self.reasons.get(&(before, thread)) {
                let stack =
                    self.lookahead.acquisition(self.view, &self.state(thread).snapshot(), object).map(|it| it.0);
                let lock = NamedLock::new(catalogue, self.view.space, object, kind, stack.as_deref());
                deeds.extend(stack.map(|stack| self.deed(thread, Action::Acquire, lock.clone(), stack, catalogue)));
                wait.holding.push(lock);
            }
            deeds.push(wait);
        }
        let on_condition = deeds.iter().any(|deed| deed.object.kind == ObjectKind::Condition);
        let cause = match cycle[..] {
            [only] if is_gone(only) => Cause::OwnerGone { is_sure: hang.is_sure },
            [_] => Cause::Relock { is_sure: hang.is_sure },
            _ if on_condition => Cause::ConditionCycle { is_sure: self.is_frozen(hang) },
            _ => Cause::Cycle { is_sure: hang.is_sure },
        };
        Tale { cause, time, deeds, stuck: self.stuck(hang, catalogue) }
    }

    /// Whether no thread is left that could signal, and all else in the cycle is sure.
    fn is_frozen(&self, hang: &Hang) -> bool {
        let is_sound =
            |wait: &Wait| wait.is_sure || self.reasons[&(wait.waiter, wait.blocker)].kind == ObjectKind::Condition;
        self.sleepers.all.values().filter(|it| it.is_settled).count() == self.states.len()
            && self
                .sleepers
                .all
                .values()
                .all(|it| it.futex.is_private || matches!(it.blocked, Some(Blocked::Join { .. })))
            && self.waits.iter().filter(|wait| hang.cycle.contains(&wait.waiter)).all(is_sound)
    }

    fn stuck(&self, hang: &Hang, catalogue: &Catalogue) -> Vec<(u64, Deed)> {
        let blockers: FxHashMap<_, _> = self.waits.iter().rev().map(|wait| (wait.waiter, wait.blocker)).collect();
        let mut groups: FxHashMap<Vec<Site>, (u64, Tid)> = FxHashMap::default();
        for &tid in hang.behind.iter().filter(|tid| !is_gone(**tid) && !self.actors(hang).contains(tid)) {
            groups.entry(stack::sites(self.view, &self.state(tid).snapshot())).or_insert((0, tid)).0 += 1;
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable_by_key(|&(threads, tid)| (std::cmp::Reverse(threads), tid));
        groups.truncate(MAX_STUCK_GROUPS);
        groups.into_iter().map(|(threads, tid)| (threads, self.wait(tid, blockers[&tid], catalogue))).collect()
    }
}
