//! Builds the wait-for graph of a process's sleepers, and reports its cycles.
//!
//! Locks are read between two listings in which every thread of a cycle sleeps and has not run, so nothing that was
//! read can have changed.

use std::time::Duration;

use racewatch_engine::locks::{Cause, Hang, Wait, hangs};
use racewatch_lookahead::{Holding, Lookahead, View, stack};
use racewatch_model::report::{Action, ObjectKind};
use racewatch_model::{Addr, Pid, Site, Tid};
use racewatch_probe::ThreadState;
use rustc_hash::FxHashMap;

use super::blocked::{Blocked, Owner, offset, word};
use super::describe::{Deed, NamedLock, Tale};
use super::sleepers::{Sleep, Sleepers};
use super::{Holders, Session};
use crate::session::catalogue::Catalogue;

/// A wait on a condition counts as part of a cycle only after this long, as another thread may yet signal.
const CONDITION_PATIENCE: Duration = Duration::from_secs(1);
/// How many of the threads that wait for one sleeper's lock are asked whether they would wake it.
const WAKERS_TRIED: usize = 8;
/// How far from a parked thread's futex parking_lot keeps the address of the lock.
const PARKING_RECORD: i64 = 48;
const MAX_STUCK_GROUPS: usize = 16;

/// Why one thread waits for another.
#[derive(Clone, Copy)]
struct Reason {
    object: Addr,
    kind: ObjectKind,
    /// How the other holds it, if it does.
    held_as: Option<ObjectKind>,
}

struct Graph<'a> {
    view: View<'a>,
    states: &'a [ThreadState],
    sleepers: &'a mut Sleepers,
    lookahead: &'a mut Lookahead,
    holders: &'a mut Holders,
    /// By the id that locks record.
    threads: FxHashMap<u32, Tid>,
    /// For each lock that is going to be released, the sleepers that will, once that has been worked out.
    releasers: Option<FxHashMap<Addr, Vec<(Tid, Holding)>>>,
    waits: Vec<Wait>,
    reasons: FxHashMap<(Tid, Tid), Reason>,
}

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
        let mut graph = Graph {
            view: target.view(),
            states: &target.states,
            sleepers,
            lookahead: &mut self.lookahead,
            holders: &mut self.locks.holders,
            threads: target.states.iter().map(|state| (state.own_tid, state.counters.thread.tid)).collect(),
            releasers: None,
            waits: Vec::new(),
            reasons: FxHashMap::default(),
        };
        graph.build(now);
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
    fn state(&self, tid: Tid) -> &ThreadState {
        &self.states[self.sleepers.all[&tid].position]
    }

    fn add(&mut self, waiter: Tid, blocker: Tid, is_sure: bool, reason: Reason) {
        self.waits.push(Wait { waiter, blocker, is_sure });
        self.reasons.insert((waiter, blocker), reason);
    }

    fn build(&mut self, now: Duration) {
        let mut waiters: Vec<_> = self.sleepers.all.iter().filter_map(|(&tid, it)| Some((tid, it.blocked?))).collect();
        waiters.sort_unstable_by_key(|&(tid, _)| tid);
        let mut writers: FxHashMap<Addr, Tid> = FxHashMap::default();
        for &(tid, blocked) in &waiters {
            if let Blocked::RwLock { lock, writes: true } | Blocked::Ownerless { lock, kind: ObjectKind::WriteLock } =
                blocked
            {
                writers.entry(lock).or_insert(tid);
            }
        }
        for &(waiter, blocked) in &waiters {
            match blocked {
                Blocked::Mutex { lock, owner, is_named } => {
                    self.wait_for_owner(waiter, lock, ObjectKind::Mutex, owner, is_named)
                }
                Blocked::RwLock { lock, writes } => {
                    let (kind, owner) =
                        (if writes { ObjectKind::WriteLock } else { ObjectKind::ReadLock }, Owner::of_rwlock(lock));
                    match owner.read(self.view) {
                        Some(_) => self.wait_for_owner(waiter, lock, kind, owner, true),
                        None => self.wait_for_releasers(waiter, lock, kind, true, writers.get(&lock).copied()),
                    }
                }
                Blocked::Ownerless { lock, kind } => {
                    self.wait_for_releasers(waiter, lock, kind, false, writers.get(&lock).copied())
                }
                Blocked::Parked => {
                    if let Some(lock) = self.parked_on(waiter) {
                        self.wait_for_releasers(waiter, lock, ObjectKind::Mutex, false, None);
                    }
                }
                Blocked::Join { thread } => {
                    let reason = Reason { object: Addr(thread.into()), kind: ObjectKind::Thread, held_as: None };
                    self.threads
                        .get(&thread)
                        .copied()
                        .into_iter()
                        .for_each(|joined| self.add(waiter, joined, true, reason));
                }
                Blocked::Condition | Blocked::Other => {}
            }
        }
        self.wait_for_wakers(now);
    }

    fn wait_for_owner(&mut self, waiter: Tid, lock: Addr, kind: ObjectKind, owner: Owner, is_named: bool) {
        let held_as = Some(if kind == ObjectKind::Mutex { kind } else { ObjectKind::WriteLock });
        let (Some(owner), reason) = (owner.read(self.view), Reason { object: lock, kind, held_as }) else { return };
        if let Some(&living) = self.threads.get(&owner) {
            return self.add(waiter, living, true, reason);
        }
        // An owner of a lock in shared memory may be in another process.
        if self.view.space.mapping_at(lock).is_none_or(|mapping| !mapping.shared) {
            let (gone, oldest) = (Tid(owner | GONE), self.states.first().map_or(0, |state| state.own_tid));
            self.add(waiter, gone, true, reason);
            self.waits.push(Wait { waiter: gone, blocker: gone, is_sure: is_named && owner >= oldest });
        }
    }

    fn releasers(&mut self, lock: Addr) -> Vec<(Tid, Holding)> {
        let releasers = self.releasers.get_or_insert_with(|| {
            let mut releasers: FxHashMap<_, Vec<_>> = FxHashMap::default();
            for (&tid, sleep) in self.sleepers.all.iter_mut().filter(|(_, sleep)| sleep.is_settled) {
                let (snapshot, blocked) = (self.states[sleep.position].snapshot(), sleep.blocked);
                let wanted = match blocked {
                    Some(
                        Blocked::Mutex { lock, .. } | Blocked::RwLock { lock, .. } | Blocked::Ownerless { lock, .. },
                    ) => Some(lock),
                    _ => None,
                };
                let is_held = |holding: &Holding| Some(holding.lock) != wanted || holding.releases > 1;
                let held = sleep.held.get_or_insert_with(|| {
                    let mut held = self.holders.held(self.lookahead, self.view, &snapshot, is_held);
                    // A reader that asks for the write lock may well release it only once.
                    if let Some(Blocked::RwLock { lock, writes: true }) = blocked
                        && held.iter().all(|holding| holding.lock != lock)
                        && self.lookahead.takes_twice(self.view, &snapshot, lock)
                    {
                        held.push(Holding { lock, shared: true, releases: 2, is_sure: true });
                    }
                    held
                });
                held.iter().for_each(|holding| releasers.entry(holding.lock).or_default().push((tid, *holding)));
            }
            releasers
        });
        releasers.get(&lock).cloned().unwrap_or_default()
    }

    /// The one among the locks that the thread is going to release whose address lies next to its futex.
    fn parked_on(&mut self, tid: Tid) -> Option<Addr> {
        self.releasers(Addr(0));
        let sleep = &self.sleepers.all[&tid];
        let record =
            (-PARKING_RECORD..=PARKING_RECORD).step_by(8).map(|by| offset(Addr(sleep.futex.address.0 & !7), by));
        let pointer =
            |at| Some(Addr(u64::from(word(self.view, at)?) | u64::from(word(self.view, offset(at, 4))?) << 32));
        record.filter_map(pointer).find(|&lock| sleep.held.iter().flatten().any(|holding| holding.lock == lock))
    }

    /// `is_read_held`: the lock is known to have no writer. `writer` is a thread that waits to be one.
    fn wait_for_releasers(
        &mut self,
        waiter: Tid,
        lock: Addr,
        kind: ObjectKind,
        is_read_held: bool,
        writer: Option<Tid>,
    ) {
        let mut holders = self.releasers(lock);
        holders.retain(|&(tid, holding)| {
            let is_parked = self.sleepers.all[&tid].blocked == Some(Blocked::Parked);
            holding.releases > 1 || !is_parked || self.parked_on(tid) != Some(lock)
        });
        let is_reader = |holding: &Holding| is_read_held || holding.shared;
        // Only one can hold a lock for writing, so if two seem to, one is wrong.
        let is_plausible = holders.len() == 1 || holders.iter().all(|(_, holding)| is_reader(holding));
        if kind == ObjectKind::ReadLock && holders.iter().all(|(_, holding)| is_reader(holding)) {
            // A reader is kept from a lock that is held for reading only by a writer that waits.
            return writer
                .into_iter()
                .for_each(|writer| self.add(waiter, writer, true, Reason { object: lock, kind, held_as: None }));
        }
        for (holder, holding) in holders {
            let exclusive = if kind == ObjectKind::Mutex { kind } else { ObjectKind::WriteLock };
            let held_as = Some(if is_reader(&holding) { ObjectKind::ReadLock } else { exclusive });
            let snapshot = self.state(holder).snapshot();
            let mut was_taken = || self.lookahead.acquisition(self.view, &snapshot, lock).is_some_and(|(_, sure)| sure);
            let is_sure = is_plausible && (holding.is_sure || was_taken());
            self.add(waiter, holder, is_sure, Reason { object: lock, kind, held_as });
        }
    }

    /// A thread that sleeps on a condition, and whose lock is wanted, may be waiting for one of those who want it.
    fn wait_for_wakers(&mut self, now: Duration) {
        let mut tried: FxHashMap<Tid, usize> = FxHashMap::default();
        for Wait { waiter, blocker, .. } in self.waits.clone() {
            let has_waited = |tid| self.sleepers.all.get(&tid).filter(|it| now >= it.since + CONDITION_PATIENCE);
            let (Some(wanting), Some(holding)) = (has_waited(waiter), has_waited(blocker)) else { continue };
            let tries = tried.entry(blocker).or_default();
            if matches!(holding.blocked, Some(Blocked::Condition | Blocked::Other))
                && wanting.blocked.is_some_and(Blocked::is_lock)
                && !wanting.is_reported
                && *tries < WAKERS_TRIED
            {
                *tries += 1;
                let (futex, snapshot) = (holding.futex.address, self.state(waiter).snapshot());
                if self.lookahead.would_wake(self.view, &snapshot, futex) {
                    *tries = WAKERS_TRIED;
                    self.add(
                        blocker,
                        waiter,
                        false,
                        Reason { object: futex, kind: ObjectKind::Condition, held_as: None },
                    );
                }
            }
        }
    }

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
            && (!is_gone(hang.cycle[0]) || self.is_still_abandoned(actors[0], hang.cycle[0]))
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
            kind => NamedLock::new(catalogue, &self.view.space, reason.object, kind, Some(&stack)),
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
                let lock = NamedLock::new(catalogue, &self.view.space, object, kind, stack.as_deref());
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

/// Marks the id of an owner that has gone. It is an id of the target's namespace, which a living thread may have in ours.
const GONE: u32 = 1 << 31;

fn is_gone(tid: Tid) -> bool {
    tid.0 & GONE != 0
}
