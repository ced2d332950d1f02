//! Decides which services have a worker. Times count from the daemon's start.
//!
//! The service that has waited longest goes first. A worker is asked to stop when its service has had no process for a
//! while, when it is old, or when its turn is over and it is outworn or another service waits. One that falls silent is
//! killed, and a service whose worker has failed waits twice as long each time.

use std::time::Duration;

/// A service that restarts is usually back by then, and a worker is dear to start.
const LINGER: Duration = Duration::from_secs(5);
/// Workers measure the price of a trap as they start, so they start one by one, unless one takes longer than this.
const START_PATIENCE: Duration = Duration::from_secs(2);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub workers: usize,
    pub turn: Duration,
    pub lifetime: Duration,
    pub stall: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    #[default]
    Resting,
    Starting,
    Working,
    Stopping,
    /// It may be stuck in the kernel, so it holds up no service but its own.
    Killed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Move {
    Start,
    Stop,
    Kill,
}

/// One service's place in the rota.
#[derive(Clone, Copy, Debug, Default)]
pub struct Seat {
    /// It has a budget, and the kill switch is not engaged.
    pub is_allowed: bool,
    /// Its worker must give way to a fresh one.
    pub is_stale: bool,
    /// Likewise, but only after its turn, since a worker is dear to start.
    pub is_outworn: bool,
    has_processes: bool,
    last_needed: Duration,
    phase: Phase,
    since: Duration,
    started: Duration,
    last_heard: Duration,
    not_before: Duration,
    failures: u32,
}

impl Seat {
    pub fn phase(&self) -> Phase {
        self.phase
    }

    pub fn is_watching(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Working)
    }

    /// It should be watched, and is not.
    pub fn is_waiting(&self) -> bool {
        self.is_allowed && self.has_processes && !self.is_watching()
    }

    /// How long the present worker must last before the service counts as watched again.
    pub fn probation(&self) -> Duration {
        (FIRST_PAUSE * ((1 << self.failures.min(16)) - 1)).min(LONGEST_PAUSE / 5)
    }

    pub fn populate(&mut self, has_processes: bool, now: Duration) {
        if has_processes || self.has_processes {
            self.last_needed = now;
        }
        self.has_processes = has_processes;
    }

    pub fn hear(&mut self, now: Duration) {
        self.last_heard = now;
        if self.phase == Phase::Starting {
            self.phase = Phase::Working;
        }
    }

    /// The worker has exited.
    pub fn vacate(&mut self, has_failed: bool, now: Duration) {
        // A worker that has served for long does not belong to a run of failures.
        if !has_failed || self.last_heard.saturating_sub(self.started) > LONGEST_PAUSE {
            self.failures = 0;
        }
        let pause = (FIRST_PAUSE * (1 << self.failures.min(16))).min(LONGEST_PAUSE);
        self.not_before = pause + if has_failed { now } else { self.started };
        self.failures += u32::from(has_failed);
        (self.phase, self.since, self.is_stale) = (Phase::Resting, now, false);
    }

    fn make(&mut self, step: Move, now: Duration) {
        self.since = now;
        self.phase = match step {
            Move::Start => Phase::Starting,
            Move::Stop => Phase::Stopping,
            Move::Kill => Phase::Killed,
        };
        if step == Move::Start {
            (self.started, self.last_heard, self.is_stale, self.is_outworn) = (now, now, false, false);
        }
    }

    fn due(&self, limits: &Limits, now: Duration) -> Option<Move> {
        let is_deserted = !self.has_processes && now - self.last_needed >= LINGER;
        let lifetime = if self.is_outworn { limits.turn.min(limits.lifetime) } else { limits.lifetime };
        let is_done = !self.is_allowed || self.is_stale || is_deserted || now - self.started >= lifetime;
        match self.phase {
            Phase::Resting | Phase::Killed => None,
            _ if now - self.last_heard >= limits.stall => Some(Move::Kill),
            Phase::Stopping => (now - self.since >= limits.stall).then_some(Move::Kill),
            _ => is_done.then_some(Move::Stop),
        }
    }
}

/// The moves to make now, by index. The seats are changed as if they had been made.
pub fn decide(seats: &mut [&mut Seat], limits: &Limits, now: Duration) -> Vec<(usize, Move)> {
    let mut moves: Vec<_> =
        seats.iter().enumerate().filter_map(|(n, seat)| Some((n, seat.due(limits, now)?))).collect();
    moves.iter().for_each(|&(n, step)| seats[n].make(step, now));
    let decided = moves.len();

    let those = |test: &dyn Fn(&Seat) -> bool| (0..seats.len()).filter(|&n| test(seats[n])).collect::<Vec<_>>();
    let queue = those(&|seat| seat.is_waiting() && seat.phase == Phase::Resting && now >= seat.not_before);
    let mut watching = those(&Seat::is_watching);
    let running = watching.len() + those(&|seat| seat.phase == Phase::Stopping).len();
    let is_calm = those(&|seat| seat.phase == Phase::Starting && now - seat.since < START_PATIENCE).is_empty();
    if running < limits.workers && is_calm {
        moves.extend(queue.iter().min_by_key(|&&n| seats[n].since).map(|&n| (n, Move::Start)));
    }

    let too_many = watching.len().saturating_sub(limits.workers);
    let wanted_seats = (watching.len() + queue.len()).saturating_sub(limits.workers);
    watching.sort_by_key(|&n| (seats[n].has_processes, seats[n].started));
    for (rank, &n) in watching.iter().enumerate().take(wanted_seats) {
        if rank < too_many || !seats[n].has_processes || now - seats[n].started >= limits.turn {
            moves.push((n, Move::Stop));
        }
    }
    moves[decided..].iter().for_each(|&(n, step)| seats[n].make(step, now));
    moves
}
