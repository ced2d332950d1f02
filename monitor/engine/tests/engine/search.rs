use std::time::Duration;

use racewatch_engine::triage::Ruling;
use racewatch_engine::{Command, Judgement, Observation, Search, Share, Trap};
use racewatch_model::report::Action::{Read, Write};
use racewatch_model::report::{Kind, Verdict};
use racewatch_model::*;

use crate::access;

const TICK: Duration = Duration::from_millis(2);
const PRICES: Prices =
    Prices { trap: Duration::from_micros(10), switch: Duration::from_micros(2), inherit: Duration::from_micros(10) };

fn thread(tid: u32) -> Thread {
    Thread { pid: Pid(1), tid: Tid(tid) }
}

fn bytes(offset: u64) -> Bytes {
    Bytes {
        address: Addr(offset),
        location: Location { memory: Memory::Private(Pid(1)), offset },
        size: 8,
        global: true,
    }
}

fn update(site: u64, address: u64) -> Sighting {
    Sighting::bare(access(site, Write, Form::Update), Some(bytes(address)))
}

fn locked(mut sighting: Sighting) -> Sighting {
    sighting.locks.insert(bytes(0x9000).location, false);
    sighting
}

fn approach_of(probe: &Probe) -> Option<Approach> {
    match probe.aim {
        Aim::Site { approach, .. } | Aim::Herald(approach) => Some(approach),
        _ => None,
    }
}

fn site_of(probe: &Probe) -> Option<u64> {
    approach_of(probe).map(|approach| approach.at.address.0)
}

/// Busy threads, in which every site that `is_hot` uses up a watch's traps at once, and no two accesses ever collide.
struct World {
    search: Search,
    now: Duration,
    threads: u32,
    spawns: u64,
    is_hot: fn(Site) -> bool,
    armed: Vec<(Watch, Duration)>,
    history: Vec<Watch>,
}

impl World {
    fn new(share: f64, threads: u32, seed: u64) -> Self {
        let search = Search::new(Share(share), PRICES, seed);
        let mut world =
            Self { search, now: Duration::ZERO, threads, spawns: 0, is_hot: |_| true, armed: vec![], history: vec![] };
        world.poll(Duration::ZERO);
        world.now += TICK;
        world.poll(TICK);
        world
    }

    fn poll(&mut self, watched: Duration) {
        let (runtime, millis) = (self.now * 2 / self.threads, self.now.as_millis() as u64);
        let counters =
            |tid| ThreadCounters { thread: thread(tid), runtime, switches: millis, spawned: millis * self.spawns };
        let counters: Vec<_> = (0..self.threads).map(counters).collect();
        self.search.observe(self.now, Observation::Threads(&counters));
        self.search.observe(self.now, Observation::Elapsed { watched, cpu: watched * 2 });
    }

    fn foresee(&mut self, tids: &[u32], sightings: &[Sighting]) {
        tids.iter()
            .for_each(|&tid| self.search.observe(self.now, Observation::Foreseen { thread: thread(tid), sightings }));
    }

    fn judge(&mut self, accesses: [AccessId; 2], verdict: Verdict) {
        let ruling = Ruling {
            kind: Kind::DataRace,
            verdict,
            reason: "",
            fix: "",
            is_race: true,
            wants_witness: false,
            conclusive: true,
            is_general: true,
        };
        self.search.observe(self.now, Observation::Judged(Judgement { pid: Pid(1), accesses, ruling }));
    }

    fn end(&mut self, id: WatchId, is_spent: bool) {
        let (watch, since) = self.armed.swap_remove(self.armed.iter().position(|(watch, _)| watch.id == id).unwrap());
        let (traps, holds) = if is_spent { (watch.traps.into(), watch.holds.into()) } else { (0, 0) };
        let held = Duration::from_micros(200 * holds);
        let usage = Usage { traps, holds, held, armed_for: self.now - since, armed: 1, ..Usage::default() };
        self.search.observe(self.now, Observation::Disarmed { watch: id, usage });
    }

    fn run(&mut self, time: Duration) {
        for tick in 0..time.div_duration_f64(TICK) as u32 {
            self.now += TICK;
            if tick % 100 == 99 {
                self.poll(TICK * 100);
            }
            for (watch, since) in self.armed.clone() {
                let mut approaches = watch.probes.iter().filter_map(approach_of);
                let Some(hot) = approaches.find(|approach| (self.is_hot)(approach.at)) else { continue };
                for n in 0..watch.traps {
                    let sighting = Sighting::bare(hot.access, Some(bytes(hot.at.address.0 << 8)));
                    let trap = Trap {
                        watch: watch.id,
                        thread: thread(n % 2),
                        time: since + PRICES.trap * n,
                        sighting,
                        overtaken: None,
                    };
                    self.search.observe(self.now, Observation::Trapped(trap));
                }
                self.end(watch.id, true);
            }
            for command in self.search.commands(self.now) {
                match command {
                    Command::Arm(watch) => {
                        self.history.push(watch.clone());
                        self.armed.push((watch, self.now));
                    }
                    Command::Disarm(id) => self.end(id, false),
                    _ => {}
                }
            }
            let probes = || self.armed.iter().flat_map(|(watch, _)| &watch.probes);
            for thread in probes().flat_map(|probe| &probe.threads) {
                assert!(probes().filter(|probe| probe.threads.contains(thread)).count() <= SLOTS);
            }
        }
    }

    fn holds_at(&self, site: u64) -> u32 {
        let is_at =
            |probe: &Probe| site_of(probe) == Some(site) && matches!(probe.aim, Aim::Site { hold: Hold::ALWAYS, .. });
        self.history.iter().filter(|watch| watch.probes.iter().any(is_at)).map(|watch| watch.holds).sum()
    }
}

#[test]
fn the_budget_and_the_four_registers_are_never_exceeded() {
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let share = rng.choice([0.003, 0.01, 0.1]).unwrap();
        let mut world = World::new(share, rng.choice([2, 16, 500]).unwrap(), seed);
        world.is_hot = |site| site.address.0 % 48 == 0;
        let mut sighting = |n: u64| {
            Sighting::bare(
                access(16 * n, if rng.bool() { Read } else { Write }, Form::Plain),
                Some(bytes(8 * rng.u64(..20))),
            )
        };
        world.foresee(&[0, 1], &(0..100).map(&mut sighting).collect::<Vec<_>>());
        for _ in 0..10 {
            world.run(Duration::from_secs(1));
            assert!(world.search.coverage().cost_percent <= share * 100.0, "{seed}: {:?}", world.search.coverage());
        }
        assert!(world.history.len() > 10, "{seed}");
    }
}

#[test]
fn nothing_is_asked_for_with_no_budget() {
    let mut world = World::new(0.0, 4, 1);
    world.foresee(&[0, 1], &[update(0x10, 0x1000)]);
    world.run(Duration::from_secs(2));
    assert!(world.history.is_empty() && world.search.commands(world.now).is_empty());
}

#[test]
fn an_unlocked_update_goes_first_and_a_locked_one_still_gets_a_turn() {
    let mut world = World::new(0.01, 4, 1);
    world.foresee(&[0, 1], &[locked(update(0x20, 0x2000)), update(0x10, 0x1000)]);
    world.run(Duration::from_secs(20));
    let first_with_holds = world.history.iter().find(|watch| watch.holds > 0).unwrap();
    assert_eq!(site_of(&first_with_holds.probes[0]), Some(0x10));
    assert_eq!((site_of(&world.history[0].probes[0]), world.history[0].holds), (Some(0x10), 0));
    assert!(world.holds_at(0x20) > 0);
}

#[test]
fn a_proved_bug_is_hardly_held_again() {
    let mut world = World::new(0.01, 4, 1);
    let bug = update(0x10, 0x1000);
    world.foresee(&[0, 1], &[bug]);
    world.judge([bug.access.id(); 2], Verdict::Confirmed);
    world.run(Duration::from_secs(60));
    assert!((1..=3).contains(&world.history.len()), "{}", world.history.len());
}

#[test]
fn no_hold_falls_between_a_load_and_its_store() {
    for straight in [true, false] {
        let mut world = World::new(0.01, 4, 1);
        let source = Some(Source { load: access(0x10, Read, Form::Plain), straight });
        world.foresee(
            &[0, 1],
            &[Sighting {
                source,
                gap_before: 0,
                ..Sighting::bare(access(0x18, Write, Form::Plain), Some(bytes(0x1000)))
            }],
        );
        world.run(Duration::from_secs(5));
        assert!(world.holds_at(0x10) > 0 && world.holds_at(0x18) == 0);
    }
}

#[test]
fn a_rare_writer_against_a_hot_reader_is_approached_from_the_rare_side() {
    let mut world = World::new(0.01, 4, 1);
    world.is_hot = |site| site.address.0 == 0x20;
    world.foresee(&[0], &[Sighting::bare(access(0x10, Write, Form::Plain), Some(bytes(0x2000)))]);
    world.foresee(&[1, 2], &[Sighting::bare(access(0x20, Read, Form::Plain), Some(bytes(0x2000)))]);
    world.run(Duration::from_secs(5));
    let is_heralded =
        |watch: &&Watch| matches!(watch.probes[0].aim, Aim::Herald(approach) if approach.at.address.0 == 0x10);
    assert!(world.history.iter().filter(is_heralded).any(|watch| watch.window > Duration::from_millis(200)));
}

#[test]
fn events_without_a_fuse_go_only_where_the_rate_was_measured_to_be_low() {
    let mut world = World::new(0.01, 4, 1);
    world.spawns = 1;
    world.is_hot = |site| site.address.0 == 0x20;
    world.run(Duration::from_millis(400));
    world.foresee(&[0, 1], &[update(0x10, 0x1000), update(0x20, 0x2000)]);
    world.run(Duration::from_secs(10));
    let inherited = |site: u64| {
        let probes = world.history.iter().flat_map(|watch| &watch.probes);
        let at_site = probes.filter(move |probe| site_of(probe) == Some(site));
        at_site.map(|probe| !probe.inherited.is_empty()).collect::<Vec<_>>()
    };
    assert_eq!(inherited(0x10)[..2], [false, true]);
    assert!(inherited(0x20).len() > 2 && !inherited(0x20).contains(&true));
}

#[test]
fn a_benign_partner_does_not_end_the_search_at_an_update() {
    let mut world = World::new(0.01, 4, 1);
    let (bug, reader) = (update(0x10, 0x1000), Sighting::bare(access(0x20, Read, Form::Plain), Some(bytes(0x1000))));
    world.foresee(&[0, 1], &[bug, reader]);
    world.judge([bug.access.id(), reader.access.id()], Verdict::Benign);
    world.run(Duration::from_millis(20));
    assert!(world.holds_at(0x10) > 3);
}

#[test]
fn a_store_to_two_fields_at_once_conflicts_with_a_load_of_the_second() {
    let mut world = World::new(0.01, 2, 1);
    world.foresee(&[0], &[Sighting::bare(access(1, Write, Form::Plain), Some(Bytes { size: 16, ..bytes(0x100) }))]);
    world.foresee(&[1], &[Sighting::bare(access(2, Read, Form::Plain), Some(bytes(0x108)))]);
    world.run(2 * TICK);
    let sites = world.history[0].probes.iter().filter_map(site_of);
    assert_eq!(sites.collect::<Vec<_>>(), [1, 2]);
}

#[test]
fn hosts_with_leases_try_different_candidates_first_and_each_gets_to_all() {
    let tried = |seat, time| {
        let mut world = World::new(0.01, 4, 1);
        world.search.lease(vec![(ModuleId(0), Lease { seat, hosts: 4 })]);
        world.foresee(&[0, 1], &(1..=80).map(|n| update(16 * n, 4096 * n)).collect::<Vec<_>>());
        world.run(Duration::from_secs(time));
        (1..=80).filter(|n| world.holds_at(16 * n) > 0).collect::<Vec<_>>()
    };
    let mut first: Vec<_> = (0..4).flat_map(|seat| tried(seat, 3)).collect();
    let with_repeats = first.len();
    first.sort();
    first.dedup();
    assert!(first.len() == with_repeats && first.len() > 30, "{with_repeats} {first:?}");
    assert_eq!(tried(0, 120).len(), 80);
}

#[test]
fn the_globals_of_a_process_that_has_ended_are_not_watched() {
    let watches_after = |ended: &[Pid]| {
        let mut world = World::new(0.01, 4, 1);
        world.search.observe(world.now, Observation::Changed { pid: Pid(1), bytes: bytes(0x40), in_runtime: false });
        world.search.observe(world.now, Observation::Ended(ended));
        world.search.observe(world.now, Observation::Changed { pid: Pid(1), bytes: bytes(0x80), in_runtime: false });
        world.run(Duration::from_secs(20));
        let aims = world.history.iter().flat_map(|watch| &watch.probes).map(|probe| format!("{:?}", probe.aim));
        aims.collect::<std::collections::BTreeSet<_>>().len()
    };
    assert_eq!([watches_after(&[Pid(2)]), watches_after(&[Pid(1)])], [2, 1]);
}

#[test]
fn a_check_is_also_held_at_its_rarer_value_alone_and_an_update_at_any() {
    let holds_at = |link| {
        let mut world = World::new(0.01, 4, 1);
        let entry = Sighting::bare(access(0x10, report::Action::Acquire, Form::Entry(link)), Some(bytes(0x40)));
        world.foresee(&[0, 1], &[entry, locked(update(0x20, 0x40))]);
        world.run(Duration::from_secs(5));
        let aims: Vec<_> = world.history.iter().flat_map(|watch| &watch.probes).map(|probe| probe.aim).collect();
        [Hold::ALWAYS, Hold::IF_ZERO, Hold::ALWAYS.except(Hold::IF_ZERO)].map(|wanted| {
            aims.iter().any(
                |aim| matches!(aim, Aim::Site { approach, hold } if approach.at.address.0 == 0x10 && *hold == wanted),
            )
        })
    };
    assert_eq!([holds_at(Link::Check), holds_at(Link::Update)], [[true; 3], [true, false, false]]);
}
