// kind: atomicity
// A session store hands out a copy of a session from under its Mutex, and takes the edited copy back.
mod rig;

use std::sync::Mutex;

#[derive(Clone, Copy)]
struct Session {
    requests: u64,
    words: u64,
}

static SESSION: Mutex<Session> = Mutex::new(Session { requests: 0, words: 0 });

fn load() -> Session {
    *SESSION.lock().unwrap() // BUG
}

fn save(session: Session) {
    *SESSION.lock().unwrap() = session; // BUG
}

fn main() {
    let tally = rig::run(|lane| {
        let words = (0..4).map(|_| lane.index_page()).sum::<u64>();
        let mut session = load(); // BUG
        session.requests += 1;
        session.words += words + if lane.op() % 8 == 0 { lane.index_page() } else { 0 };
        save(session); // BUG
    });
    let lost = tally.ops - load().requests;
    tally.finish(lost);
}
