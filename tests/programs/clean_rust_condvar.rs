// kind: clean
// A crawler limits its connections with a Mutex and a Condvar, and resolves each site once through a shared OnceLock.
mod rig;

use std::sync::{Arc, Condvar, Mutex, OnceLock};

#[derive(Default)]
struct Frontier {
    connections: u32,
    fetched: u64,
    site: Arc<OnceLock<(u64, u64)>>,
}

fn main() {
    let crawler = Arc::new((Mutex::new(Frontier::default()), Condvar::new()));
    let shared = Arc::clone(&crawler);
    let tally = rig::run(move |lane| {
        let (frontier, freed) = &*shared;
        let site = {
            let mut frontier = freed.wait_while(frontier.lock().unwrap(), |open| open.connections == 3).unwrap();
            frontier.connections += 1;
            if frontier.fetched % 8 == 0 {
                frontier.site = Arc::default();
            }
            Arc::clone(&frontier.site)
        };
        let &(name, address) = site.get_or_init(|| {
            let name = lane.index_page();
            (name, !name)
        });
        lane.index_page();
        lane.expect(address == !name);
        let mut frontier = frontier.lock().unwrap();
        frontier.connections -= 1;
        frontier.fetched += 1;
        freed.notify_one();
    });
    let lost = tally.ops.abs_diff(crawler.0.lock().unwrap().fetched);
    tally.finish(lost);
}
