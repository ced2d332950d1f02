//! Works out who waits for whom among the sleepers of one process.

use std::collections::BTreeMap;
use std::time::Duration;

use racewatch_engine::locks::Wait;
use racewatch_lookahead::{Holding, Lookahead, View};
use racewatch_model::report::ObjectKind;
use racewatch_model::{Addr, Tid, glibc};
use racewatch_probe::ThreadState;
use rustc_hash::FxHashMap;

use super::Holders;
use super::blocked::{Blocked, Owner, offset, word};
use super::sleepers::{Sleep, Sleepers};
use crate::session::targets::Target;

/// A wait on a condition counts as part of a cycle only after this long, as another thread may yet signal.
const CONDITION_PATIENCE: Duration = Duration::from_secs(1);
/// How many of the threads that wait for one sleeper's lock are asked whether they would wake it.
const WAKERS_TRIED: usize = 8;
/// How far from a parked thread's futex parking_lot keeps the address of the lock.
const PARKING_RECORD: i64 = 48;
/// Marks the id of an owner that has gone. It is an id of the target's namespace, which a living thread may have in ours.
pub const GONE: u32 = 1 << 31;

/// Why one thread waits for another.
#[derive(Clone, Copy)]
pub struct Reason {
    pub object: Addr,
    pub kind: ObjectKind,
    /// How the other holds it, if it does.
    pub held_as: Option<ObjectKind>,
}

pub struct Graph<'a> {
    pub view: View<'a>,
    pub states: &'a [ThreadState],
    pub sleepers: &'a mut Sleepers,
    pub lookahead: &'a mut Lookahead,
    holders: &'a mut Holders,
    now: Duration,
    /// By the id that locks record.
    threads: FxHashMap<u32, Tid>,
    /// For each lock that is going to be released, the sleepers that will, once that has been worked out.
    releasers: Option<FxHashMap<Addr, Vec<(Tid, Holding)>>>,
    pub waits: Vec<Wait>,
    pub reasons: FxHashMap<(Tid, Tid), Reason>,
}

fn is_long(sleep: &Sleep, now: Duration) -> bool {
    now >= sleep.since + CONDITION_PATIENCE
}

pub fn is_gone(tid: Tid) -> bool {
    tid.0 & GONE != 0
}

impl<'a> Graph<'a> {
    pub fn new(
        target: &'a Target,
        sleepers: &'a mut Sleepers,
        lookahead: &'a mut Lookahead,
        holders: &'a mut Holders,
        now: Duration,
    ) -> Self {
        let (view, states) = (target.view(), &target.states[..]);
        let threads = states.iter().map(|state| (state.own_tid, state.counters.thread.tid)).collect();
        let (releasers, waits, reasons) = Default::default();
        let mut graph = Self { view, states, sleepers, lookahead, holders, now, threads, releasers, waits, reasons };
        graph.build();
        for (tid, sleep) in &graph.sleepers.all {
            tracing::debug!("{now:.3?} thread {tid} waits for {:x?}, holds {:x?}", sleep.blocked, sleep.held);
        }
        graph
    }

    pub fn state(&self, tid: Tid) -> &ThreadState {
        &self.states[self.sleepers.all[&tid].position]
    }

    fn add(&mut self, waiter: Tid, blocker: Tid, is_sure: bool, reason: Reason) {
        self.waits.push(Wait { waiter, blocker, is_sure });
        self.reasons.insert((waiter, blocker), reason);
    }

    fn build(&mut self) {
        let mut waiters: Vec<_> = self.sleepers.all.iter().filter_map(|(&tid, it)| Some((tid, it.blocked?))).collect();
        waiters.sort_unstable_by_key(|&(tid, _)| tid);
        let mut descriptors: Option<BTreeMap<u64, Tid>> = None;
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
                Blocked::Join { futex } => {
                    let descriptors = descriptors.get_or_insert_with(|| {
                        self.states.iter().map(|it| (it.registers.fs_base, it.counters.thread.tid)).collect()
                    });
                    if let Some(joined) = glibc::joined(descriptors, waiter, futex) {
                        self.add(
                            waiter,
                            joined,
                            true,
                            Reason { object: futex, kind: ObjectKind::Thread, held_as: None },
                        );
                    }
                }
                Blocked::Condition | Blocked::Other => {}
            }
        }
        self.wait_for_wakers();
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

    fn ask_who_releases(&mut self) -> &FxHashMap<Addr, Vec<(Tid, Holding)>> {
        self.releasers.get_or_insert_with(|| {
            let mut releasers: FxHashMap<_, Vec<_>> = FxHashMap::default();
            // Idle threads may be thousands, and matter only once a wait for a lock has been long.
            let is_stuck = |it: &Sleep| {
                matches!(it.blocked, Some(Blocked::Ownerless { .. } | Blocked::RwLock { .. })) && is_long(it, self.now)
            };
            let asks_all = self.sleepers.all.values().any(is_stuck);
            let matters = |it: &Sleep| {
                it.blocked.is_some_and(|it| asks_all || !matches!(it, Blocked::Condition | Blocked::Other))
            };
            for (&tid, sleep) in self.sleepers.all.iter_mut().filter(|(_, sleep)| matters(sleep)) {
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
        })
    }

    /// The one among the locks that the thread is going to release whose address lies next to its futex.
    fn parked_on(&mut self, tid: Tid) -> Option<Addr> {
        self.ask_who_releases();
        let sleep = &self.sleepers.all[&tid];
        let record =
            (-PARKING_RECORD..=PARKING_RECORD).step_by(8).map(|by| offset(Addr(sleep.futex.address.0 & !7), by));
        let pointer =
            |at| Some(Addr(u64::from(word(self.view, at)?) | u64::from(word(self.view, offset(at, 4))?) << 32));
        // A writer that waits for the readers to leave adds one to the address.
        let mut locks = record.filter_map(pointer).flat_map(|key| [key, offset(key, -1)]);
        locks.find(|&lock| sleep.held.iter().flatten().any(|holding| holding.lock == lock))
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
        let mut holders = self.ask_who_releases().get(&lock).cloned().unwrap_or_default();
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
    fn wait_for_wakers(&mut self) {
        let mut tried: FxHashMap<Tid, usize> = FxHashMap::default();
        for Wait { waiter, blocker, .. } in self.waits.clone() {
            let has_waited = |tid| self.sleepers.all.get(&tid).filter(|it| is_long(it, self.now));
            let (Some(wanting), Some(holding)) = (has_waited(waiter), has_waited(blocker)) else { continue };
            let tries = tried.entry(blocker).or_default();
            if matches!(holding.blocked, Some(Blocked::Condition | Blocked::Other))
                && wanting.blocked.is_some_and(Blocked::is_lock)
                && !wanting.is_reported
                && *tries < WAKERS_TRIED
            {
                *tries += 1;
                let (futex, snapshot) = (holding.futex.address, self.state(waiter).snapshot());
                if self.lookahead.would_wake(self.view, &snapshot, futex, holding.blocked == Some(Blocked::Condition)) {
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
}
