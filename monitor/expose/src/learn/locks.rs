//! Feeds one run's nestings of locks to the engine's lock-order graph, and makes a goal of each cycle.

use std::time::Duration;

use racewatch_engine::locks::LockOrder;
use racewatch_model::{Nesting, Site, Thread, Tid};
use rustc_hash::FxHashMap;

use super::goals::Knowledge;
use crate::arrival::Arrival;
use crate::code::PointId;

#[derive(Default)]
pub(super) struct Nestings {
    graph: LockOrder,
    /// The points of each nesting in the graph, and when it was last seen.
    seen: FxHashMap<[Vec<Site>; 2], ([PointId; 2], Duration)>,
}

impl Nestings {
    pub fn add(&mut self, now: Duration, arrival: &Arrival, knowledge: &mut Knowledge) {
        let Some(inner) = arrival.wants else { return };
        for outer in arrival.holds.iter().filter(|outer| outer.lock.location != inner.location) {
            let points = [outer.at, arrival.point];
            knowledge.nestings.insert(points);
            let stacks = [outer.stack.to_vec(), arrival.stack.to_vec()];
            self.seen.insert(stacks.clone(), (points, now));
            let nesting = Nesting {
                thread: Thread { tid: Tid(arrival.actor.0), ..arrival.thread },
                thread_name: String::new(),
                locks: [outer.lock, inner],
                stacks,
                gates: arrival.holds.iter().map(|taken| taken.lock).filter(|lock| *lock != outer.lock).collect(),
            };
            if let Some(cycle) = (!self.graph.knows(&nesting)).then(|| self.graph.add(now, nesting, false)).flatten() {
                let (nestings, times): (_, Vec<_>) = cycle.iter().map(|nesting| self.seen[&nesting.stacks]).unzip();
                knowledge.cycle(nestings, now - times.into_iter().min().unwrap_or(now));
            }
        }
    }
}
