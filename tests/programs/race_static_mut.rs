// kind: race
// A search indexer keeps a histogram of page sizes in a `static mut`.
mod rig;

static mut PAGES_BY_SIZE: [u64; 4] = [0; 4];

fn main() {
    let tally = rig::run(|lane| {
        let bucket = (lane.index_page() + lane.op()) as usize % 4;
        unsafe { PAGES_BY_SIZE[bucket] += 1 }; // BUG
    });
    let lost = tally.ops.abs_diff(unsafe { PAGES_BY_SIZE }.iter().sum());
    tally.finish(lost);
}
