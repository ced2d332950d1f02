// kind: deadlock
// A memo locks in a `match` scrutinee, whose guard lives to the end of the match, and locks again in the arm for a miss.
mod rig;

use std::collections::HashMap;
use std::sync::Mutex;

fn memoised(memo: &Mutex<HashMap<u64, u64>>, key: u64, lane: &rig::Lane) -> u64 {
    match memo.lock().unwrap().get(&key) { // BUG
        Some(&words) => words,
        None => {
            let words = lane.index_page();
            memo.lock().unwrap().insert(key, words); // BUG
            words
        }
    }
}

fn main() {
    let memo = Mutex::new((0..100).map(|key| (key, 1)).collect());
    let tally = rig::run_hanging(move |lane| {
        let key = lane.index_page() + if lane.index == 1 && lane.warmed_up() { 100 } else { 0 };
        lane.expect(memoised(&memo, key, lane) > 0);
    });
    tally.finish(0);
}
