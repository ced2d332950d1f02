//! What the Rust programs share: arguments, lanes, private work and the result line.
//! While a program runs, the rig shares one word, the stop flag, and orders nothing between lanes.
#![allow(dead_code, reason = "no program uses all of the rig")]

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

static STOPPED: AtomicBool = AtomicBool::new(false);

extern "C" fn stop(_signal: i32) {
    STOPPED.swap(true, Relaxed);
}

extern "C" {
    fn signal(number: i32, handler: extern "C" fn(i32)) -> usize;
}

/// Written by one lane. Atomic, because the lane may hang and never hand it over.
#[derive(Default)]
#[repr(align(64))]
struct Counts {
    ops: AtomicU64,
    failures: AtomicU64,
}

pub struct Lane {
    pub index: usize,
    began: Instant,
    counts: Arc<Counts>,
}

impl Lane {
    /// The number of operations that this lane has finished.
    pub fn op(&self) -> u64 {
        self.counts.ops.load(Relaxed)
    }

    pub fn expect(&self, holds: bool) {
        if !holds {
            self.counts.failures.fetch_add(1, Relaxed);
        }
    }

    /// A program that hangs takes its fatal path only once this is true.
    pub fn warmed_up(&self) -> bool {
        self.began.elapsed() > Duration::from_millis(500)
    }

    /// Private work, about ten microseconds: counts the distinct words of a made-up page.
    #[inline(never)]
    pub fn index_page(&self) -> u64 {
        let seed = self.op() + self.index as u64;
        let words: BTreeSet<String> = (1..60).map(|n: u64| format!("w{}", seed.wrapping_mul(n * n) % 97)).collect();
        std::hint::black_box(words.len() as u64)
    }
}

pub struct Tally {
    pub ops: u64,
    failures: u64,
}

impl Tally {
    /// `discrepancy` is how far the program's own books are out.
    pub fn finish(self, discrepancy: u64) {
        println!("ops={} failures={}", self.ops, self.failures + discrepancy);
    }
}

/// Calls `step` from every lane until the time is up or SIGTERM comes.
pub fn run(step: impl Fn(&Lane) + Send + Sync + 'static) -> Tally {
    serve(step, Duration::MAX)
}

/// As `run`, but a lane that has not ended half a second after the stop is left behind, and is one failure.
pub fn run_hanging(step: impl Fn(&Lane) + Send + Sync + 'static) -> Tally {
    serve(step, Duration::from_millis(500))
}

fn serve(step: impl Fn(&Lane) + Send + Sync + 'static, patience: Duration) -> Tally {
    const SIGTERM: i32 = 15;
    let argument = |n| std::env::args().nth(n).and_then(|text| text.parse::<f64>().ok());
    let (Some(seconds @ 0.001..), lanes @ 2..=16) = (argument(1), argument(2).unwrap_or(4.0) as usize) else {
        eprintln!("usage: SECONDS [THREADS, 2 to 16]");
        std::process::exit(2);
    };
    // SAFETY: the handler only stores to an atomic.
    unsafe { signal(SIGTERM, stop) };
    let (step, began) = (Arc::new(step), Instant::now());
    let open = |index| {
        let (step, counts) = (Arc::clone(&step), Arc::<Counts>::default());
        let lane = Lane { index, began, counts: Arc::clone(&counts) };
        let thread = thread::spawn(move || {
            while !STOPPED.load(Relaxed) {
                step(&lane);
                lane.counts.ops.fetch_add(1, Relaxed);
            }
        });
        (thread, counts)
    };
    let lanes: Vec<_> = (0..lanes).map(open).collect();
    println!("ready");
    poll(Duration::from_secs_f64(seconds), || STOPPED.load(Relaxed));
    stop(SIGTERM);
    poll(patience, || lanes.iter().all(|(thread, _)| thread.is_finished()));

    let mut tally = Tally { ops: 0, failures: 0 };
    for (thread, counts) in lanes {
        let ended = thread.is_finished() && thread.join().is_ok();
        tally.ops += counts.ops.load(Relaxed);
        tally.failures += counts.failures.load(Relaxed) + u64::from(!ended);
    }
    tally
}

fn poll(limit: Duration, done: impl Fn() -> bool) {
    let began = Instant::now();
    while !done() && began.elapsed() < limit {
        thread::sleep(Duration::from_millis(20));
    }
}
