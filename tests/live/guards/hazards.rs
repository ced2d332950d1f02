//! What a program may do inside a region.

use super::rig::{Counts, Hazards};
use crate::support::eventually;

#[test]
#[ignore = "needs root"]
fn no_update_is_lost_whatever_happens_inside_a_region() {
    let hazards = Hazards::build(&[]);
    for mode in ["plain", "throws", "signals", "forks", "locks"] {
        let finding = if mode == "locks" { hazards.around_lock() } else { hazards.lost_deposit() };
        let running = hazards.start_guarded(mode, finding);
        running.after("delayed", 20);
        let guard = running.after("passes", 1_000_000);
        assert_eq!((&guard["state"], &guard["timeouts"]), (&"active".into(), &0.into()), "{mode}");
        assert_eq!(running.finish(), Counts::default(), "{mode}");
    }

    let running = hazards.start_guarded("objects", hazards.lost_deposit());
    let guard = running.after("passes", 500);
    assert_eq!((&guard["per_object"], &guard["delayed"]), (&true.into(), &0.into()), "unrelated objects never wait");
    assert_eq!(running.finish(), Counts::default());

    let running = hazards.start_guarded("exits", hazards.lost_deposit());
    let passes = running.after("timeouts", 1)["passes"].as_u64().unwrap();
    assert_eq!(running.after("passes", passes + 100_000)["timeouts"], 1, "a dead holder costs one timeout");
    assert_eq!(running.finish(), Counts::default());

    let running = hazards.start_guarded("blocks", hazards.lost_deposit());
    eventually("the guard gives up", || running.list()[0]["state"] == "gave-up");
    assert!(running.succeed("list", &[]).contains("it kept timing out"));
    running.finish();
}

#[test]
#[ignore = "needs root"]
fn other_ways_to_build_a_program_are_guarded_too() {
    for flags in [&["-no-pie", "-fno-pie", "-fcf-protection=full", "-Os"][..], &["-static", "-O0"]] {
        let hazards = Hazards::build(flags);
        hazards.program.strip();
        for (mode, finding) in [("throws", hazards.lost_deposit()), ("plain", hazards.lost_deposit())] {
            let running = hazards.start_guarded(mode, finding);
            running.after("passes", 500_000);
            assert_eq!(running.finish(), Counts::default(), "{mode} {flags:?}");
        }
    }
}
