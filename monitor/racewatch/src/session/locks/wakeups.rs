//! Looks at long waits on conditions. An idle pool sleeps for as long as it likes, so length alone means nothing.

use std::time::Duration;

use racewatch_engine::locks::Cause;
use racewatch_lookahead::{Predicate, stack};
use racewatch_model::Pid;
use racewatch_model::report::{Action, ObjectKind};
use rustc_hash::FxHashSet;

use super::Session;
use super::blocked::{Blocked, word};
use super::describe::{Deed, NamedLock, Tale};
use super::sleepers::{Sleep, Sleepers};

/// A sleep is first looked at after this long, and again each time that it has lasted twice as long, up to a limit.
const FIRST_LOOK: Duration = Duration::from_millis(700);
const DOUBLINGS: u32 = 6;
const LOOKS_AT_ONCE: usize = 2;

fn next_look(sleep: &Sleep) -> Duration {
    sleep.since + FIRST_LOOK * (1 << sleep.looks.min(DOUBLINGS)) * (1 + sleep.looks.saturating_sub(DOUBLINGS))
}

impl Session {
    pub(super) fn look_for_lost_wakeups(&mut self, pid: Pid, sleepers: &mut Sleepers) -> Option<()> {
        let (now, target) = (self.now(), self.targets.get(pid)?);
        let is_due = |sleep: &&mut Sleep| {
            sleep.blocked == Some(Blocked::Condition) && !sleep.is_reported && now >= next_look(sleep)
        };
        let mut due: Vec<_> = sleepers.all.values_mut().filter(is_due).collect();
        due.sort_unstable_by_key(|sleep| (sleep.looks, sleep.position));
        // One sleeper on a condition stands for the others.
        let mut seen = FxHashSet::default();
        for sleep in due {
            if seen.len() >= LOOKS_AT_ONCE && !seen.contains(&sleep.futex.address) {
                continue;
            }
            sleep.looks += 1;
            if !seen.insert(sleep.futex.address) {
                continue;
            }
            let (view, snapshot) = (target.view(), target.states[sleep.position].snapshot());
            let Some((predicate, mutex)) = self.lookahead.predicate(view, &snapshot, sleep.futex.address) else {
                continue;
            };
            // While the mutex is held, the state may be on its way to a signal.
            let is_met = predicate == Predicate::Met && word(view, mutex) == Some(0);
            let cause = match std::mem::replace(&mut sleep.was_met, is_met) {
                true if is_met => Cause::PredicateMet,
                _ if predicate == Predicate::Missing && sleep.looks > 1 => Cause::NoPredicate,
                _ => continue,
            };
            sleep.is_reported = true;
            let stack = stack::sites(view, &snapshot);
            let object =
                NamedLock::new(&self.catalogue, view.space, sleep.futex.address, ObjectKind::Condition, Some(&stack));
            let deeds = vec![Deed::new(snapshot.thread, snapshot.name, Action::Wait, object, &stack, &self.catalogue)];
            self.explainer.lock_bug(Tale { cause, time: now, deeds, stuck: Vec::new() });
        }
        Some(())
    }
}
