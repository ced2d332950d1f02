// kind: atomicity
// A poll counts a vote by reading the tally under the read lock and storing one more under the write lock.
mod rig;

use std::sync::{Arc, RwLock};

struct Poll {
    votes: RwLock<Vec<u64>>,
}

impl Poll {
    fn vote(&self, choice: usize) {
        let so_far = self.votes.read().unwrap()[choice]; // BUG
        self.votes.write().unwrap()[choice] = so_far + 1; // BUG
    }
}

fn main() {
    let poll = Arc::new(Poll { votes: RwLock::new(vec![0; 2]) });
    let shared = Arc::clone(&poll);
    let tally = rig::run(move |lane| shared.vote((lane.index_page() + lane.index_page() + lane.op()) as usize % 2));
    let lost = tally.ops - poll.votes.read().unwrap().iter().sum::<u64>();
    tally.finish(lost);
}
