use std::rc::Rc;

use racewatch_model::report::Action;
use racewatch_model::*;

use super::*;
use crate::arrival::{Actor, Taken, Touch};
use crate::code::PointId;

const NOBODY: [u32; 0] = [];
const WAIT: Duration = Duration::from_millis(100);

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn stack(site: u64) -> Rc<[Site]> {
    [Site { module: ModuleId(0), address: FileAddr(site) }].into()
}

fn spot(site: u64) -> Spot {
    Spot::Exact(stack(site))
}

fn lock(address: u64) -> Lock {
    Lock {
        address: Addr(address),
        location: Location { memory: Memory::Private(Pid(1)), offset: address },
        shared: false,
    }
}

/// Thread `tid` at `site`, about to write `address` or to lock it.
fn arrival(tid: u32, site: u64, address: u64, holds: &[u64]) -> Arrival {
    let operand = Operand::at(None, 0, Length::Bytes(4));
    let access =
        Access { site: stack(site)[0], action: Action::Write, operand, form: Form::Plain, stored: None, next: None };
    let bytes = Bytes { address: Addr(address), location: lock(address).location, size: 4, global: true };
    let taken =
        |&address| Taken { lock: lock(address), at: PointId(0), stack: stack(0), step: 0, visit: 1, has_owner: true };
    Arrival {
        thread: Thread { pid: Pid(1), tid: Tid(tid) },
        actor: Actor(tid),
        number: tid,
        point: PointId(site as u32),
        stack: stack(site),
        visit: 1,
        touches: [Touch { access, bytes, value: None, clears: false, is_own: false }].into_iter().collect(),
        wants: Some(lock(address)),
        holds: holds.iter().map(taken).collect(),
    }
}

fn directing(kinds: impl IntoIterator<Item = Kind<Spot>>) -> Director {
    let mut director = Director::default();
    kinds.into_iter().for_each(|kind| _ = director.add(Delay::new(kind, WAIT)));
    director
}

fn order(first: u64, then: u64) -> Kind<Spot> {
    Kind::Order { first: spot(first), then: spot(then), visit: 0, skips: false }
}

fn released(director: &mut Director) -> Vec<u32> {
    let mut tids: Vec<_> = director.releases.drain(..).map(|release| release.arrival.thread.tid.0).collect();
    tids.sort_unstable();
    tids
}

fn arrive(director: &mut Director, arrival: Arrival) -> Vec<u32> {
    director.arrive(ms(0), arrival);
    released(director)
}

fn look(director: &mut Director, now: Duration, others: Activity) -> Vec<u32> {
    director.look(now, &[1, 2, 3, 4].map(Tid), |_| others);
    released(director)
}

#[test]
fn the_first_goes_first_whoever_arrives_first() {
    for sequence in [[(1, 10), (2, 20)], [(2, 20), (1, 10)]] {
        let mut director = directing([order(10, 20)]);
        let gone = sequence.map(|(tid, site)| arrive(&mut director, arrival(tid, site, 0x100, &[])));
        assert_eq!(gone, [vec![], vec![1]]);
        director.has_passed(ms(0), Tid(1));
        assert_eq!(look(&mut director, ms(1), Activity::Running), NOBODY);
        assert_eq!(look(&mut director, ms(2), Activity::Sleeping), [2]);
        assert_eq!(director.cues[0].tally.forced, 1);
    }
}

#[test]
fn threads_on_different_bytes_do_not_meet() {
    let mut director = directing([order(10, 20)]);
    arrive(&mut director, arrival(1, 10, 0x100, &[]));
    assert_eq!(arrive(&mut director, arrival(2, 20, 0x104, &[])), NOBODY);
    assert_eq!(look(&mut director, ms(1), Activity::Blocked), [1], "the side that is to go first gives way");
    assert_eq!(director.cues[0].tally.forced, 0);
}

#[test]
fn waiting_in_vain_takes_twice_the_bound_at_most() {
    let (mut director, mut now) = (directing([order(10, 20)]), ms(0));
    for _ in 0..1000 {
        director.arrive(now, arrival(2, 20, 0x100, &[]));
        now = director.deadline().unwrap_or(now);
        assert_eq!(look(&mut director, now, Activity::Running), [2]);
    }
    assert!(WAIT < now && now <= 2 * WAIT, "{now:?}");
}

#[test]
fn pauses_end_by_priority() {
    let pause = |thread, priority| Kind::Pause { at: spot(10), thread, visit: 1, priority };
    let mut director = directing([pause(1, 5), pause(2, 9), pause(3, 0)]);
    (1..=3).for_each(|tid| assert_eq!(arrive(&mut director, arrival(tid, 10, 0x100, &[])), NOBODY));
    assert_eq!(look(&mut director, ms(1), Activity::Sleeping), NOBODY);
    assert_eq!([(); 3].map(|()| look(&mut director, ms(1), Activity::Blocked)), [[2], [1], [3]]);
}

#[test]
fn a_cycle_of_three_closes_with_no_lock_held_while_gathering() {
    let mut director = directing([Kind::Cycle { nestings: vec![[spot(10), spot(20)]; 3] }]);
    assert_eq!(arrive(&mut director, arrival(1, 10, 0xa00, &[])), NOBODY);
    assert_eq!(arrive(&mut director, arrival(2, 10, 0xb00, &[])), NOBODY);
    assert_eq!(arrive(&mut director, arrival(3, 10, 0xc00, &[])), [3]);
    assert_eq!(arrive(&mut director, arrival(3, 20, 0xa00, &[0xc00])), [1]);
    assert_eq!(arrive(&mut director, arrival(1, 20, 0xb00, &[0xa00])), [2]);
    assert_eq!(arrive(&mut director, arrival(2, 20, 0xc00, &[0xb00])), [1, 2, 3]);
    assert_eq!(director.cues[0].tally.forced, 1);
}

#[test]
fn every_thread_is_released_once_and_in_time() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let cycle = Kind::Cycle { nestings: vec![[spot(3), spot(4)], [spot(4), spot(1)]] };
        let pause = Kind::Pause { at: spot(2), thread: 1, visit: 0, priority: 1 };
        let mut director = directing([order(1, 2), order(3, 3), cycle, pause]);
        let (mut now, mut held) = (ms(0), Vec::new());
        for _ in 0..200 {
            now += ms(random.u64(..20));
            let tid = random.u32(1..=4);
            if !held.contains(&tid) {
                held.push(tid);
                director.arrive(now, arrival(tid, random.u64(1..=4), random.u64(1..3) << 8, &[random.u64(1..3) << 8]));
            }
            for gone in look(&mut director, now, if random.bool() { Activity::Running } else { Activity::Blocked }) {
                held.remove(held.iter().position(|&tid| tid == gone).expect("it was held"));
            }
        }
        held.sort_unstable();
        assert_eq!(look(&mut director, now + ms(500), Activity::Running), held, "seed {seed}");
    }
}
