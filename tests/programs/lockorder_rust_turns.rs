// kind: lock-order
// A scheduler locks its queue and then its workers to dispatch, and the other way round to retire. Each is done by one
// lane in its own part of every 400 ms, and only the clock keeps them apart.
mod rig;

use std::sync::Mutex;
use std::time::Instant;

#[derive(Default)]
struct Scheduler {
    queued: Mutex<u64>,
    running: Mutex<u64>,
}

impl Scheduler {
    fn dispatch(&self) {
        let mut queued = self.queued.lock().unwrap(); // BUG
        let mut running = self.running.lock().unwrap(); // BUG
        *running += std::mem::take(&mut *queued);
    }

    fn retire(&self) {
        let mut running = self.running.lock().unwrap(); // BUG
        let mut queued = self.queued.lock().unwrap(); // BUG
        *queued += *running % 2;
        *running = 0;
    }
}

fn main() {
    let (scheduler, began) = (Scheduler::default(), Instant::now());
    let tally = rig::run_hanging(move |lane| {
        lane.index_page();
        lane.index_page();
        match (lane.index, began.elapsed().as_millis() % 400) {
            (0, 0..100) => scheduler.dispatch(),
            (1, 200..300) => scheduler.retire(),
            _ => *scheduler.queued.lock().unwrap() += 1,
        }
    });
    tally.finish(0);
}
