// kind: order
// A log with one writer publishes its new length and only then writes the entry. Readers take the newest entry.
mod rig;

use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicU64, Ordering};

const SLOTS: usize = 8;

struct Log {
    length: AtomicU64,
    entries: [UnsafeCell<u64>; SLOTS],
}

// SAFETY: meant to hold because an entry is written before the length that covers it.
unsafe impl Sync for Log {}

impl Log {
    fn entry(&self, position: u64) -> *mut u64 {
        self.entries[position as usize % SLOTS].get()
    }
}

static LOG: Log = Log { length: AtomicU64::new(0), entries: [const { UnsafeCell::new(0) }; SLOTS] };

fn append(lane: &rig::Lane) {
    let position = LOG.length.fetch_add(1, Ordering::AcqRel) + 1; // BUG
    let entry = position << 8 | lane.index_page();
    // SAFETY: see `Log`.
    unsafe { *LOG.entry(position) = entry }; // BUG
}

fn tail(lane: &rig::Lane) {
    let position = LOG.length.load(Ordering::Acquire);
    // SAFETY: see `Log`.
    let entry = unsafe { *LOG.entry(position) }; // BUG
    lane.expect(entry >> 8 >= position);
}

fn main() {
    let tally = rig::run(|lane| {
        for _ in 0..5 {
            lane.index_page();
        }
        if lane.index == 0 {
            append(lane);
        } else {
            tail(lane);
        }
    });
    tally.finish(0);
}
