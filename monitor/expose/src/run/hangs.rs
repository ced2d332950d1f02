//! Notices that the command will never end.
//!
//! A thread counts as stuck if it sleeps on a futex with no timeout, and has not been switched in since an earlier
//! look. Stuck threads are a hang if they wait for each other, or if they are all the threads of their process and
//! nothing outside could wake them.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use racewatch_engine::locks::{self, Wait};
use racewatch_model::glibc::{self, MUTEX_OWNER, lock_has_futex};
use racewatch_model::{Addr, Pid, Tid};
use rustc_hash::FxHashMap;

use super::Run;
use crate::Failure;
use crate::delay::Kind;
use crate::trace::sleep::{self, Sleep};

const INTERVAL: Duration = Duration::from_millis(20);
/// How long threads must be stuck if the holder of a lock is a guess, or if a parent may yet kill the process.
const DOUBT: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
struct Stuck {
    address: Addr,
    expected: u32,
    is_private: bool,
    switches: u64,
    since: Duration,
}

/// A stuck thread's futex, and the thread that must go on before it can.
#[derive(Clone, Copy)]
pub(super) struct Blocked {
    pub tid: Tid,
    pub address: Addr,
    pub blocker: Option<Tid>,
    pub is_join: bool,
    pub is_in_cycle: bool,
}

#[derive(Default)]
pub(super) struct Vigil {
    pub next: Duration,
    stuck: FxHashMap<Tid, Stuck>,
    /// The last signal by which a process has crashed.
    pub fatal_signal: Option<i32>,
}

impl Run<'_> {
    pub(super) fn watch_for_hangs(&mut self, now: Duration) {
        let began = Instant::now();
        let earlier = std::mem::take(&mut self.vigil.stuck);
        // For each process: how long all its threads have been stuck, if they are.
        let mut processes: FxHashMap<Pid, Option<Duration>> = FxHashMap::default();
        for (&tid, task) in self.tasks.iter().filter(|_| self.deadline.is_none()) {
            let sleep = if task.regs.is_some() || task.is_group_stopped { Sleep::Awake } else { Sleep::of(tid) };
            let stuck = stuck(tid, sleep, earlier.get(&tid), now);
            self.vigil.stuck.extend(stuck.map(|stuck| (tid, stuck)));
            let time = if sleep == Sleep::Ended { Some(Duration::MAX) } else { stuck.map(|stuck| now - stuck.since) };
            let all = processes.entry(task.pid).or_insert(time);
            *all = time.min(*all);
        }
        for (pid, time) in processes {
            let least = if pid == self.root { Duration::ZERO } else { DOUBT };
            let is_still = time.is_some_and(|time| time > least && time < Duration::MAX) && self.is_shut_in(pid);
            if let Some(blocked) = self.hang(pid, is_still, now) {
                let is_deadlock = blocked.iter().any(|it| it.is_in_cycle);
                self.fail(pid, if is_deadlock { Failure::Deadlock } else { Failure::Hang }, blocked);
                break;
            }
        }
        self.vigil.next = now + INTERVAL.max(began.elapsed() * 20);
    }

    fn stuck_in(&self, pid: Pid) -> impl Iterator<Item = (Tid, Stuck)> {
        self.vigil.stuck.iter().map(|(&tid, &stuck)| (tid, stuck)).filter(move |(tid, _)| self.tasks[tid].pid == pid)
    }

    fn is_shut_in(&self, pid: Pid) -> bool {
        let mappings = racewatch_probe::Process::open(pid).ok().and_then(|process| process.mappings().ok());
        let is_shared = |address| mappings.iter().flatten().any(|it| it.shared && it.range.contains(&address));
        mappings.is_some() && !sleep::may_be_signalled(pid) && !self.stuck_in(pid).any(|(_, it)| is_shared(it.address))
    }

    fn hang(&mut self, pid: Pid, is_still: bool, now: Duration) -> Option<Vec<Blocked>> {
        let stuck: Vec<_> = self.stuck_in(pid).filter(|(_, stuck)| stuck.since < now).collect();
        let has_forced =
            self.director.cues.iter().any(|cue| matches!(cue.delay.kind, Kind::Cycle { .. }) && cue.tally.forced > 0);
        let threads = self.tasks.iter().filter(|(_, task)| task.pid == pid && !stuck.is_empty());
        let descriptors: BTreeMap<_, _> = threads.map(|(&tid, task)| (task.descriptor, tid)).collect();
        let (mut blocked, mut waits) = (Vec::new(), Vec::new());
        for &(tid, Stuck { address, expected, is_private, since, .. }) in &stuck {
            let is_ours = |other: &Tid| self.tasks.get(other).is_some_and(|task| task.pid == pid);
            let joined = glibc::joined(&descriptors, tid, address).filter(|_| !is_private);
            let owner =
                self.spaces.get(&pid).and_then(|space| space.read(Addr(address.0.wrapping_add(MUTEX_OWNER)), 4));
            let owner = owner.map(|owner| Tid(owner as u32)).filter(|owner| expected == 2 && is_ours(owner));
            let may_guess = is_still || has_forced && now - since > DOUBT;
            let holder = stuck.iter().filter(|(other, _)| may_guess && *other != tid).find_map(|&(other, theirs)| {
                let holds = &self.actors.persona(self.tasks[&other].actor).holds;
                let lock =
                    holds.iter().map(|taken| taken.lock.address).filter(|&lock| lock_has_futex(lock, address)).max()?;
                // A thread counts as holding the lock that it waits for.
                let awaited =
                    holds.iter().map(|it| it.lock.address).filter(|&it| lock_has_futex(it, theirs.address)).max();
                (awaited != Some(lock)).then_some(other)
            });
            // Some programs lock a mutex twice, and have another thread unlock it.
            let blocker = joined.or(owner).or(holder).filter(|&other| other != tid || is_still || now - since > DOUBT);
            waits.extend(blocker.map(|blocker| Wait { waiter: tid, blocker, is_sure: true }));
            blocked.push(Blocked { tid, address, blocker, is_join: joined.is_some(), is_in_cycle: false });
        }
        let cycle = locks::hangs(&waits).into_iter().next().map(|hang| hang.cycle).unwrap_or_default();
        blocked.iter_mut().for_each(|it| it.is_in_cycle = cycle.contains(&it.tid));
        blocked.sort_by_key(|it| (cycle.iter().position(|&tid| tid == it.tid), it.tid));
        // The owners were read after the threads, which must not have moved meanwhile.
        let mut culprits = stuck.iter().filter(|(tid, _)| is_still || cycle.contains(tid));
        let stays = |(tid, old): &(Tid, Stuck)| {
            self::stuck(*tid, Sleep::of(*tid), Some(old), now).is_some_and(|it| it.since < now)
        };
        ((is_still || !cycle.is_empty()) && culprits.all(stays)).then_some(blocked)
    }
}

fn stuck(tid: Tid, sleep: Sleep, earlier: Option<&Stuck>, now: Duration) -> Option<Stuck> {
    let Sleep::Futex { address, expected, is_private } = sleep else { return None };
    let status = racewatch_probe::status(tid).ok().filter(|status| status.state.starts_with('S'))?;
    let switches = status.voluntary_ctxt_switches? + status.nonvoluntary_ctxt_switches?;
    let same = earlier.filter(|old| (old.address, old.switches) == (address, switches));
    Some(Stuck { address, expected, is_private, switches, since: same.map_or(now, |old| old.since) })
}
