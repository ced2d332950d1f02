// kind: clean
// Parsers are popped from a Vec and pushed back by a guard's Drop. A parser that is out has one owner.
mod rig;

use std::sync::Mutex;

static POOL: Mutex<Vec<u64>> = Mutex::new(Vec::new());

struct Parser {
    pages: u64,
}

impl Drop for Parser {
    fn drop(&mut self) {
        POOL.lock().unwrap().push(self.pages);
    }
}

fn borrow() -> Parser {
    Parser { pages: POOL.lock().unwrap().pop().unwrap_or(0) }
}

fn main() {
    let tally = rig::run(|lane| {
        let mut parser = borrow();
        lane.index_page();
        parser.pages += 1;
    });
    let lost = tally.ops.abs_diff(POOL.lock().unwrap().iter().sum());
    tally.finish(lost);
}
