// kind: clean
// Each lane counts with a relaxed load and a relaxed store on an atomic that only it writes and that all read. One more
// counter is written the same way by whoever holds a Mutex.
mod rig;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Mutex;

static SERVED: [AtomicU64; 16] = [const { AtomicU64::new(0) }; 16];
static EPOCH: AtomicU64 = AtomicU64::new(0);
static EPOCH_WRITER: Mutex<()> = Mutex::new(());

#[inline(never)]
fn bump(counter: &AtomicU64) {
    counter.store(counter.load(Relaxed) + 1, Relaxed);
}

fn served() -> u64 {
    SERVED.iter().map(|counter| counter.load(Relaxed)).sum()
}

fn main() {
    let tally = rig::run(|lane| {
        lane.index_page();
        bump(&SERVED[lane.index]);
        lane.expect(served() > lane.op() && EPOCH.load(Relaxed) >= lane.op());
        lane.index_page();
        let _writer = EPOCH_WRITER.lock().unwrap();
        bump(&EPOCH);
    });
    let lost = tally.ops.abs_diff(served()) + tally.ops.abs_diff(EPOCH.load(Relaxed));
    tally.finish(lost);
}
