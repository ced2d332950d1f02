//! Vector clocks of bounded size. One that has forgotten an actor makes a pair look possible, which wastes a delay.

use crate::arrival::Actor;

const MAX_ACTORS: usize = 48;

#[derive(Clone, Debug, Default)]
pub struct Clock(Vec<(Actor, u32)>);

impl Clock {
    pub fn has_seen(&self, actor: Actor, step: u32) -> bool {
        self.0.binary_search_by_key(&actor, |entry| entry.0).is_ok_and(|index| self.0[index].1 >= step)
    }

    pub fn see(&mut self, actor: Actor, step: u32) {
        match self.0.binary_search_by_key(&actor, |entry| entry.0) {
            Ok(index) => self.0[index].1 = self.0[index].1.max(step),
            Err(index) => self.0.insert(index, (actor, step)),
        }
        // The first threads tend to live longest, and the latest are still about.
        if self.0.len() > MAX_ACTORS {
            self.0.remove(MAX_ACTORS / 3);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|&(actor, step)| self.see(actor, step));
    }
}
