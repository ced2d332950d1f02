// kind: deadlock
// A crawler joins its fetcher while holding the results lock; a slow fetcher needs that lock to record its retry.
mod rig;

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

fn fetch(results: &Mutex<u64>, slow: bool) -> u64 {
    if slow {
        thread::sleep(Duration::from_millis(5));
        *results.lock().unwrap() += 1; // BUG
    }
    1
}

fn crawl(results: &Arc<Mutex<u64>>, slow: bool) {
    let theirs = Arc::clone(results);
    let fetcher = thread::spawn(move || fetch(&theirs, slow)); // BUG
    let mut total = results.lock().unwrap(); // BUG
    *total += fetcher.join().unwrap(); // BUG
}

fn main() {
    let results = Arc::new(Mutex::new(0));
    let tally = rig::run_hanging(move |lane| {
        lane.index_page();
        crawl(&results, lane.index == 0 && lane.warmed_up()); // BUG
        thread::sleep(Duration::from_millis(1));
    });
    tally.finish(0);
}
