//! What each observation teaches the search.

use std::time::Duration;

use racewatch_model::report::{Kind, Verdict};
use racewatch_model::{
    AccessId, Bytes, Form, Location, Memory, NestedLocks, Offspring, Pid, Sighting, Site, Thread, WatchId,
};

use super::outcome::{AWAITING_VERDICT, neighbourhood};
use super::{Search, Trap};
use crate::candidate::{FOLLOW_UPS, Subject};
use crate::ledger::Judgement;
use crate::sites::SiteInfo;
use crate::triage::Ruling;

/// A thread that has never been seen to run is mostly waiting for the end, after which it touches everything.
const ODDS_OF_WAKING: f32 = 0.1;
const MAX_NESTED_LOCKS: usize = 20_000;

impl Search {
    pub(super) fn foreseen(&mut self, now: Duration, thread: Thread, sightings: &[Sighting]) {
        self.threads.explored(thread, now);
        let is_new = |sighting: &Sighting| sighting.odds > 0.2 && self.sites.get(sighting.access.id()).is_none();
        self.novelty += 0.15 * (f64::from(sightings.iter().any(is_new)) - self.novelty);
        let straight_load =
            |sighting: &Sighting| sighting.source.filter(|source| source.straight).map(|it| it.load.id());
        let absorbed: Vec<_> = sightings.iter().filter_map(straight_load).collect();
        let odds = if self.threads.is_dormant(thread) { ODDS_OF_WAKING } else { 1.0 };
        for sighting in sightings {
            let sighting = &Sighting { odds: sighting.odds * odds, ..*sighting };
            // The load of a straight update races exactly when its store does.
            if absorbed.contains(&sighting.access.id()) {
                self.sites.learn(Some(thread), sighting, true);
            } else {
                self.sighted(thread, sighting, true);
            }
        }
    }

    pub(super) fn sighted(&mut self, thread: Thread, sighting: &Sighting, foreseen: bool) {
        let is_shared = sighting.bytes.is_some_and(|bytes| matches!(bytes.location.memory, Memory::Shared { .. }));
        if !is_shared && !self.threads.is_concurrent(thread.pid) {
            return;
        }
        self.sites.learn(Some(thread), sighting, foreseen);
        let (id, is_atomic) = (sighting.access.id(), sighting.access.form == Form::Atomic);
        let is_update = sighting.source.is_some();
        for conflict in self.sites.touch(thread, sighting, foreseen) {
            let Some(other) = self.sites.get(conflict.other) else { continue };
            let is_promising = match sighting.access.entry().or(other.access.entry()) {
                // What one thread takes a lock for, others are likely to touch too.
                Some(_) => !conflict.common_lock && (conflict.by_other_thread || other.is_mostly_locked()),
                None if is_atomic && other.access.form == Form::Atomic => is_update || other.is_update(),
                // What one thread does to a global, its twins are likely to do too.
                None => conflict.by_other_thread || conflict.bytes.global && !conflict.common_lock,
            };
            if is_promising {
                self.queue.update(Subject::pair(id, conflict.other), thread.pid, &self.sites, |candidate| {
                    candidate.bytes = Some(conflict.bytes);
                    let is_bare = conflict.by_other_thread && !conflict.common_lock;
                    candidate.bare += u64::from(is_bare);
                    candidate.near_misses += u64::from(is_bare && conflict.is_real);
                    candidate.guarded += u64::from(conflict.common_lock);
                });
            }
        }
        if sighting.access.writes() && (!is_atomic || is_update) {
            self.queue.update(Subject::Pair(id, id), thread.pid, &self.sites, |candidate| {
                candidate.bytes = candidate.bytes.or(sighting.bytes.filter(|_| is_shared));
            });
        }
    }

    pub(super) fn foreign_store(&mut self, thread: Thread, store: &Sighting) {
        let id = store.access.id();
        self.sites.learn(Some(thread), store, true);
        self.sites.get_mut(id).into_iter().for_each(|site| site.is_foreign |= store.odds > 0.2);
        self.queue.update(Subject::Pair(id, id), thread.pid, &self.sites, |_| {});
    }

    /// The parent stands for both, since its children inherit its breakpoints.
    pub(super) fn spawning(&mut self, parent: Thread, Offspring { rivals, own }: &Offspring) {
        for sighting in own {
            self.sites.learn(None, sighting, false);
            self.sites.get_mut(sighting.access.id()).into_iter().for_each(|site| site.is_per_task = true);
        }
        for sides in rivals {
            sides.iter().for_each(|side| self.sites.learn(Some(parent), side, false));
            let subject = Subject::pair(sides[0].access.id(), sides[1].access.id());
            self.queue.update(subject, parent.pid, &self.sites, |candidate| candidate.bare += 1);
        }
    }

    pub(super) fn changed(&mut self, pid: Pid, bytes: Bytes, in_runtime: bool) {
        if self.threads.is_concurrent(pid) && !self.sites.has_live_writer(bytes.location) {
            let explained = self.explained_words.get(&neighbourhood(bytes.location)).copied().unwrap_or(0);
            let readers = self.sites.unlocked_readers(bytes.location);
            let word = Location { offset: bytes.location.offset & !3, ..bytes.location };
            self.queue.update(Subject::Word(word), pid, &self.sites, |candidate| {
                candidate.bytes = Some(bytes);
                candidate.bare = readers;
                candidate.boost = if in_runtime { 0.05 } else { 1.0 } / (1.0 + explained as f32);
            });
        }
    }

    pub(super) fn ended(&mut self, processes: &[Pid]) {
        let is_gone = |word: &Location| matches!(word.memory, Memory::Private(pid) if processes.contains(&pid));
        self.queue.forget(is_gone);
        self.explained_words.retain(|word, _| !is_gone(word));
    }

    pub(super) fn unvisited(&mut self, pid: Pid, entry: Site) {
        self.queue.update(Subject::Scout(entry), pid, &self.sites, |_| {});
    }

    /// In a cycle each lock is both an outer and an inner one.
    pub(super) fn nested(
        &mut self,
        thread @ Thread { pid, .. }: Thread,
        NestedLocks { at, outer, inner }: NestedLocks,
    ) {
        for (known, lock) in self.nested.iter_mut().zip([outer, inner]) {
            if known.len() >= MAX_NESTED_LOCKS {
                known.clear();
            }
            known.insert(lock);
        }
        let may_close_cycle = self.nested[1].contains(&outer) && self.nested[0].contains(&inner);
        if self.threads.is_concurrent(pid) {
            self.queue.update(Subject::Nesting(at), pid, &self.sites, |it| {
                it.bare |= u64::from(may_close_cycle);
                it.executor = Some(thread);
            });
        }
    }

    pub(super) fn new_nesting(&mut self, watch: WatchId) {
        self.running.iter_mut().filter(|running| running.watch.id == watch).for_each(|running| running.has_news = true);
    }

    pub(super) fn trapped(&mut self, trap: Trap) {
        self.sighted(trap.thread, &trap.sighting, false);
        if let Some(running) = self.running.iter_mut().find(|running| running.watch.id == trap.watch) {
            running.traps.push(trap);
            if let Some(values) = trap.overtaken {
                let candidate = self.queue.get_mut(running.ticket);
                candidate.bare += 2;
                candidate.untried = candidate.untried.except(values);
            }
        }
    }

    pub(super) fn collided(&mut self, now: Duration, watch: WatchId, pid: Pid, [a, b]: [AccessId; 2], bytes: Bytes) {
        let subject = Subject::pair(a, b);
        let ticket = self.queue.update(subject, pid, &self.sites, |candidate| {
            candidate.bytes = Some(bytes);
            candidate.bare += 1;
            candidate.collisions += 1;
        });
        if let Some(running) = self.running.iter_mut().find(|running| running.watch.id == watch) {
            running.collided = Some(subject);
        }
        if let Some(ticket) = ticket.filter(|&ticket| !self.queue.is_taken(ticket)) {
            self.queue.rest(ticket, now + AWAITING_VERDICT);
        }
    }

    pub(super) fn judged(&mut self, now: Duration, Judgement { pid, accesses, ruling }: Judgement) {
        let Ruling { verdict, conclusive, is_general, wants_witness, .. } = ruling;
        let [a, b] = accesses;
        if wants_witness {
            self.queue.update(Subject::pair(a, b), pid, &self.sites, |it| (it.is_unordered, it.futility) = (true, 0.0));
            return;
        }
        if let Some(remote) = self.sites.get_mut(b) {
            remote.breaks_region |= verdict == Verdict::Confirmed && ruling.kind == Kind::AtomicityViolation;
        }
        for id in accesses {
            // An update that is harmless against one partner may still lose to another.
            let is_covered = |site: &SiteInfo| {
                is_general && !site.in_runtime && (verdict == Verdict::Confirmed || !site.is_update())
            };
            if let Some(site) = self.sites.get_mut(id).filter(|site| is_covered(site) || site.access.entry().is_some())
            {
                site.settled |= conclusive && verdict != Verdict::Suspected;
                site.reported |= conclusive;
            }
        }
        let ticket = self.queue.update(Subject::pair(a, b), pid, &self.sites, |candidate| {
            if conclusive {
                candidate.follow_ups = 0;
            } else if candidate.verdict.is_none() {
                candidate.follow_ups = FOLLOW_UPS;
            }
            candidate.verdict = Some(verdict);
        });
        if let Some(ticket) = ticket.filter(|&ticket| !self.queue.is_taken(ticket)) {
            self.queue.rest(ticket, now + self.queue.get(ticket).rest(&self.sites));
        }
    }
}
