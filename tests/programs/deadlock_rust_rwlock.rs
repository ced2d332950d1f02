// kind: deadlock
// A balancer reads its backends and then locks the scores; eviction locks the scores and then writes the backends.
mod rig;

use std::sync::{Mutex, RwLock};

struct Balancer {
    backends: RwLock<Vec<u64>>,
    scores: Mutex<[u64; 4]>,
}

impl Balancer {
    fn route(&self, lane: &rig::Lane) {
        let backends = self.backends.read().unwrap(); // BUG
        let chosen = backends[lane.index_page() as usize % backends.len()];
        self.scores.lock().unwrap()[chosen as usize] += 1; // BUG
    }

    fn evict(&self, lane: &rig::Lane) {
        let scores = self.scores.lock().unwrap(); // BUG
        lane.index_page();
        self.backends.write().unwrap().sort_by_key(|&backend| scores[backend as usize]); // BUG
    }
}

fn main() {
    let balancer = Balancer { backends: RwLock::new(vec![0, 1, 2, 3]), scores: Mutex::default() };
    let tally = rig::run_hanging(move |lane| {
        lane.index_page();
        if lane.index == 0 && lane.warmed_up() {
            balancer.evict(lane);
        } else {
            balancer.route(lane);
        }
    });
    tally.finish(0);
}
