// kind: atomicity
// A gauge keeps an f64 in an AtomicU64, which has no floating-point add: it loads, adds and stores, all relaxed.
mod rig;

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

struct Gauge(AtomicU64);

impl Gauge {
    fn get(&self) -> f64 {
        f64::from_bits(self.0.load(Relaxed)) // BUG
    }

    fn add(&self, amount: f64) {
        self.0.store((self.get() + amount).to_bits(), Relaxed); // BUG
    }
}

static PAGES: Gauge = Gauge(AtomicU64::new(0));

fn main() {
    let tally = rig::run(|lane| {
        lane.index_page();
        PAGES.add(1.0);
    });
    let lost = tally.ops - PAGES.get() as u64;
    tally.finish(lost);
}
