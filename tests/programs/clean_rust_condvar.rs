// kind: clean
// A crawler limits its connections with a Mutex and a Condvar, and resolves each site once through a shared OnceLock.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

#[derive(Default)]
struct Frontier {
    connections: u32,
    fetched: u64,
    site: Arc<OnceLock<(u64, u64)>>,
}

fn main() {
    let (frontier, freed, wrong) = (Mutex::new(Frontier::default()), Condvar::new(), AtomicU64::new(0));
    let ops = serve(|page| {
        let site = {
            let mut frontier = freed.wait_while(frontier.lock().unwrap(), |open| open.connections == 3).unwrap();
            frontier.connections += 1;
            if frontier.fetched % 8 == 0 {
                frontier.site = Arc::default();
            }
            Arc::clone(&frontier.site)
        };
        let &(name, address) = site.get_or_init(|| (page, index_page(page)));
        if index_page(name) != address {
            wrong.fetch_add(1, Relaxed);
        }
        let mut frontier = frontier.lock().unwrap();
        frontier.connections -= 1;
        frontier.fetched += 1;
        freed.notify_one();
    });
    println!("ops={ops} failures={}", ops.abs_diff(frontier.lock().unwrap().fetched) + wrong.into_inner());
}

/// Private work: counts the distinct words of a made-up page.
fn index_page(seed: u64) -> u64 {
    let words: BTreeSet<String> = (1..60).map(|n: u64| format!("w{}", seed.wrapping_mul(n * n) % 97)).collect();
    words.len() as u64
}

static STOPPED: AtomicBool = AtomicBool::new(false);

extern "C" fn stop(_signal: i32) {
    STOPPED.swap(true, Relaxed);
}

extern "C" {
    fn signal(number: i32, handler: extern "C" fn(i32)) -> usize;
}

/// Calls `step` from every lane until the time is up or SIGTERM comes, and returns the number of calls.
fn serve(step: impl Fn(u64) + Sync) -> u64 {
    const SIGTERM: i32 = 15;
    let argument = |n| std::env::args().nth(n).and_then(|text| text.parse::<f64>().ok());
    let (Some(seconds @ 0.001..), lanes @ 2..=16) = (argument(1), argument(2).unwrap_or(4.0) as usize) else {
        eprintln!("usage: SECONDS [THREADS, 2 to 16]");
        std::process::exit(2);
    };
    // SAFETY: the handler only stores to an atomic.
    unsafe { signal(SIGTERM, stop) };
    thread::scope(|scope| {
        let lane = || {
            (0..).take_while(|_| !STOPPED.load(Relaxed)).fold(0, |ops, op| {
                step(op);
                ops + 1
            })
        };
        let lanes: Vec<_> = (0..lanes).map(|_| scope.spawn(lane)).collect();
        println!("ready");
        let began = Instant::now();
        while !STOPPED.load(Relaxed) && began.elapsed().as_secs_f64() < seconds {
            thread::sleep(Duration::from_millis(20));
        }
        stop(SIGTERM);
        lanes.into_iter().map(|lane| lane.join().unwrap()).sum()
    })
}
