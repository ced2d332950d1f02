use std::time::Duration;

use racewatch_daemon::rota::{Limits, Move, Phase, Seat, decide};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

const LIMITS: Limits = Limits { workers: 2, turn: seconds(10), lifetime: seconds(100), stall: seconds(20) };

/// Each second, `world` acts on each seat. Returns when each move was made, and for which seat.
fn play(count: usize, until: u64, mut world: impl FnMut(usize, &mut Seat, Duration)) -> Vec<(u64, usize, Move)> {
    let (mut seats, mut moves) = (vec![Seat::default(); count], Vec::new());
    for second in 0..until {
        seats.iter_mut().enumerate().for_each(|(n, seat)| world(n, seat, seconds(second)));
        let decided = decide(&mut seats.iter_mut().collect::<Vec<_>>(), &LIMITS, seconds(second));
        moves.extend(decided.into_iter().map(|(n, step)| (second, n, step)));
        assert!(seats.iter().filter(|it| it.is_watching() || it.phase() == Phase::Stopping).count() <= LIMITS.workers);
    }
    moves
}

fn behave(seat: &mut Seat, has_processes: bool, now: Duration) {
    seat.is_allowed = true;
    seat.populate(has_processes, now);
    match seat.phase() {
        Phase::Starting | Phase::Working => seat.hear(now),
        Phase::Stopping => seat.vacate(false, now),
        Phase::Resting | Phase::Killed => {}
    }
}

fn starts(moves: &[(u64, usize, Move)]) -> Vec<(u64, usize)> {
    moves.iter().filter(|it| it.2 == Move::Start).map(|it| (it.0, it.1)).collect()
}

#[test]
fn a_worker_lasts_its_lifetime_when_nobody_waits() {
    let moves = play(1, 150, |_, seat, now| behave(seat, true, now));
    assert_eq!(moves, [(0, 0, Move::Start), (100, 0, Move::Stop), (101, 0, Move::Start)]);
}

#[test]
fn an_outworn_worker_serves_out_its_turn_and_the_next_is_fresh() {
    let moves = play(1, 60, |_, seat, now| {
        behave(seat, true, now);
        seat.is_outworn |= now == seconds(3);
    });
    assert_eq!(moves, [(0, 0, Move::Start), (10, 0, Move::Stop), (11, 0, Move::Start)]);
}

#[test]
fn a_worker_sits_out_a_restart_but_not_a_long_absence() {
    let moves = play(1, 60, |_, seat, now| behave(seat, !matches!(now.as_secs(), 10..13 | 30..), now));
    assert_eq!(moves, [(0, 0, Move::Start), (35, 0, Move::Stop)]);
}

#[test]
fn services_take_equal_turns() {
    let starts = starts(&play(5, 550, |_, seat, now| behave(seat, true, now)));
    assert_eq!(starts[..6], [(0, 0), (1, 1), (11, 2), (12, 3), (22, 4), (23, 0)]);
    assert_eq!([0, 1, 2, 3, 4].map(|n| starts.iter().filter(|start| start.1 == n).count()), [20; 5]);
}

#[test]
fn failures_double_the_pause_up_to_five_minutes() {
    let moves = play(1, 1200, |_, seat, now| {
        if seat.is_watching() {
            seat.vacate(true, now);
        }
        behave(seat, true, now);
    });
    let pauses: Vec<_> = starts(&moves).windows(2).map(|pair| pair[1].0 - pair[0].0 - 1).collect();
    assert_eq!(pauses, [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]);
}

#[test]
fn silent_workers_that_will_not_die_hold_up_nobody_else() {
    let moves = play(3, 60, |n, seat, now| {
        if n == 2 || seat.phase() == Phase::Resting {
            behave(seat, true, now)
        }
    });
    assert_eq!(starts(&moves), [(0, 0), (2, 1), (20, 2)]);
    assert!(moves.contains(&(20, 0, Move::Kill)) && moves.contains(&(22, 1, Move::Kill)));
}

#[test]
fn whatever_happens_the_limit_holds_and_nobody_starves() {
    for seed in 0..20 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let moves = play(6, 600, |n, seat, now| match rng.u8(..20) {
            _ if n == 0 => behave(seat, true, now),
            0 if seat.phase() != Phase::Resting => seat.vacate(true, now),
            1 => seat.is_stale = true,
            2 => seat.is_allowed = false,
            3..6 => {}
            luck => behave(seat, luck > 7, now),
        });
        let own: Vec<_> = starts(&moves).into_iter().filter(|start| start.1 == 0).map(|it| it.0).chain([600]).collect();
        assert!(own.len() > 5 && own.windows(2).all(|pair| pair[1] - pair[0] <= 101), "seed {seed}: {own:?}");
    }
}
