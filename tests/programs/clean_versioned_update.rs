// kind: clean
// A wiki reads a page in one critical section and stores the edit in another, unless the revision has moved on.
// The stored length does come from the earlier read, and is never read again.
mod rig;

use std::sync::Mutex;

#[derive(Clone, Copy)]
struct Page {
    revision: u32,
    length: u64,
}

static PAGE: Mutex<Page> = Mutex::new(Page { revision: 0, length: 0 });

#[inline(never)]
fn check_out() -> Page {
    *PAGE.lock().unwrap()
}

#[inline(never)]
fn check_in(base: u32, length: u64) -> bool {
    let mut page = PAGE.lock().unwrap();
    let current = page.revision == base;
    if current {
        *page = Page { revision: base.wrapping_add(1), length };
    }
    current
}

fn main() {
    let tally = rig::run(|lane| loop {
        lane.index_page();
        let draft = check_out();
        lane.index_page();
        if check_in(draft.revision, draft.length + 1) {
            break;
        }
    });
    let lost = tally.ops.abs_diff(check_out().length);
    tally.finish(lost);
}
