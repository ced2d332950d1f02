use std::time::Duration;

use racewatch_engine::locks::{LockOrder, Wait, hangs};
use racewatch_model::*;

fn wait(waiter: u32, blocker: u32, is_sure: bool) -> Wait {
    Wait { waiter: Tid(waiter), blocker: Tid(blocker), is_sure }
}

#[test]
fn a_cycle_is_a_hang_and_a_chain_is_not() {
    assert_eq!(hangs(&[wait(1, 2, true), wait(2, 3, true)]), []);
    let found = hangs(&[wait(1, 2, true), wait(2, 3, true), wait(3, 1, true), wait(4, 3, true), wait(5, 4, true)]);
    assert_eq!(found.len(), 1);
    assert_eq!((&found[0].cycle[..], &found[0].behind[..]), (&[1, 2, 3].map(Tid)[..], &[4, 5].map(Tid)[..]));
    assert!(found[0].is_sure && !hangs(&[wait(1, 2, true), wait(2, 1, false)])[0].is_sure);
}

#[test]
fn a_cycle_of_any_length_is_found() {
    let ring: Vec<_> = (0..50_000).map(|n| wait(n, (n + 1) % 50_000, true)).collect();
    assert_eq!(hangs(&ring)[0].cycle.len(), 50_000);
}

#[test]
fn a_sure_hang_is_reported_exactly_when_some_threads_can_never_go_on() {
    let mut rng = fastrand::Rng::with_seed(6);
    for _ in 0..3000 {
        let waits: Vec<_> = (0..rng.usize(..9)).map(|_| wait(rng.u32(..7), rng.u32(..7), rng.u8(..4) > 0)).collect();
        let mut blocked: Vec<_> = waits.iter().filter(|wait| wait.is_sure).copied().collect();
        for _ in 0..7 {
            let before = blocked.clone();
            blocked.retain(|wait| before.iter().any(|other| other.waiter == wait.blocker));
        }
        let found = hangs(&waits);
        assert_eq!(found.iter().any(|hang| hang.is_sure), !blocked.is_empty(), "{waits:?}");
        for hang in &found {
            for (&waiter, &blocker) in hang.cycle.iter().zip(hang.cycle.iter().cycle().skip(1)) {
                let is_edge = |it: &Wait| (it.waiter, it.blocker) == (waiter, blocker) && (it.is_sure || !hang.is_sure);
                assert!(waits.iter().any(is_edge), "{waits:?}");
            }
        }
    }
}

/// Capital letters are taken for writing, small ones for reading.
fn lock(name: char) -> Lock {
    let offset = name.to_ascii_uppercase() as u64;
    Lock {
        address: Addr(offset),
        location: Location { memory: Memory::Private(Pid(1)), offset },
        shared: name.is_lowercase(),
    }
}

/// Each is a thread's number, the outer lock, the inner lock and any gates, or else the end of the program.
fn cycle_length(nestings: &[&str], apart: Duration) -> Option<usize> {
    let mut order = LockOrder::default();
    let cycles = nestings.iter().zip(0..).filter_map(|(text, n)| {
        if *text == "exec" {
            order.forget(Pid(1));
            return None;
        }
        let letters: Vec<_> = text.chars().collect();
        let nesting = Nesting {
            thread: Thread { pid: Pid(1), tid: Tid(letters[0] as u32) },
            thread_name: String::new(),
            locks: [lock(letters[1]), lock(letters[2])],
            stacks: Default::default(),
            gates: letters[3..].iter().copied().map(lock).collect(),
        };
        order.add(apart * n, nesting, false)
    });
    cycles.map(|cycle| cycle.len()).min()
}

#[test]
fn an_inversion_takes_two_threads_and_no_common_gate() {
    let length = |nestings| cycle_length(nestings, Duration::ZERO);
    assert_eq!(length(&["1AB", "2BA"]), Some(2));
    assert_eq!(length(&["1AB", "2BC", "3CA"]), Some(3));
    assert_eq!(length(&["1AB", "2AB", "3BC"]), None);
    assert_eq!(length(&["1AB", "1BA"]), None);
    assert_eq!(length(&["1ABG", "2BAG"]), None);
    assert_eq!(length(&["1ABG", "2BCG", "3CA"]), None);
    assert_eq!(length(&["1ABG", "2BAH"]), Some(2));
}

#[test]
fn readers_neither_block_each_other_nor_make_a_gate() {
    let length = |nestings| cycle_length(nestings, Duration::ZERO);
    assert_eq!(length(&["1aB", "2Ba"]), None);
    assert_eq!(length(&["1aB", "2BA"]), Some(2));
    assert_eq!(length(&["1ABg", "2BAg"]), Some(2));
}

#[test]
fn locks_on_the_heap_and_those_of_an_earlier_program_are_forgotten() {
    assert_eq!(cycle_length(&["1AB", "exec", "2BA"], Duration::ZERO), None);
    assert_eq!(cycle_length(&["1AB", "2BA"], Duration::from_secs(120)), None);
}
