// flags: -C opt-level=0
// An id is drawn with an atomic load and an atomic store. A debug build.
use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::{hint, thread};

static NEXT: AtomicU64 = AtomicU64::new(1);

fn draw() -> u64 {
    if cfg!(fixed) {
        return NEXT.fetch_add(1, SeqCst);
    }
    let id = NEXT.load(SeqCst);
    NEXT.store(id + 1, SeqCst); // BUG
    id
}

fn main() {
    let ids: HashSet<u64> = thread::scope(|scope| {
        let after = |steps: u32| {
            scope.spawn(move || {
                (0..steps).for_each(|step| _ = hint::black_box(step));
                draw()
            })
        };
        [after(1_000), after(60_000), after(150_000)].map(|drawer| drawer.join().unwrap()).into()
    });
    assert_eq!(ids.len(), 3);
}
