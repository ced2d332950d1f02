//! What is refused, and that a refusal changes nothing.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;

use serde_json::{Value, json};

use super::rig::{Hazards, Running};
use crate::support::{racewatch, stderr, stdout};

#[test]
#[ignore = "needs root"]
fn a_refusal_gives_its_reason_and_leaves_the_target_untouched() {
    let hazards = Hazards::build(&["-no-pie"]);
    let refuses = |running: &Running, findings: &[Value], reason: &str| {
        let original = running.code(true);
        let output = running.guard("add", &["--from", &hazards.report("refused.json", findings)]);
        assert_eq!(output.status.code(), Some(1), "{reason}");
        assert!(stderr(&output).contains(reason) && !stderr(&output).contains('\x1b'), "{}", stderr(&output));
        assert!(running.code(true) == original && running.code(false).is_empty(), "{reason}");
    };
    let edited = |path: &str, value: Value| {
        let mut finding = hazards.lost_deposit();
        *finding.pointer_mut(path).unwrap() = value;
        finding
    };
    let running = hazards.start("objects");
    let inside = format!("{:#x}", hazards.address("first") + 1);
    for (path, value, reason) in [
        ("/events/0/stack/0/build_id", json!("\x1b[2J"), "make a report of this build"),
        ("/events/0/stack/0/address", json!(inside), "there is no load"),
        ("/events/0/stack/0/address", json!("0xffffffffffffffff"), "is not in the code"),
        ("/events/1/action", json!("read"), "there is no load"),
        ("/events/2/stack", json!([]), "has no stack"),
        ("/events", json!([]), "do not fit"),
        ("/kind", json!("order-violation"), "does not cure an order violation"),
        ("/kind", json!("lost-wakeup"), "does not cure a lost wake-up"),
    ] {
        refuses(&running, &[hazards.around_lock(), edited(path, value)], reason);
    }
    let mut race = edited("/kind", json!("data-race"));
    race["events"] = json!([hazards.event(1, "write", "flag_set"), hazards.event(2, "read", "flag_tested")]);
    refuses(&running, &[race.clone()], "single loads and stores");
    race["events"][0] = hazards.event(1, "write", "flag_raised");
    let plan = running.succeed("add", &["--from", &hazards.report("race.json", &[race]), "--dry-run"]);
    assert!(plan.contains(&format!("{:#x} to service+", hazards.address("flag_raised"))), "{plan}");
    refuses(&running, &[edited("/verdict", json!("suspected"))], "--finding ID");

    // Whatever addresses a report gives, planning ends in a plan or a refusal.
    let mut rng = fastrand::Rng::with_seed(1);
    let scramble = |index: u32| {
        let address = format!("{:#x}", hazards.address("first") - 0x1000 + rng.u64(..0x1800));
        let mut finding = edited(&format!("/events/{}/stack/0/address", index % 3), json!(address));
        finding["id"] = index.to_string().into();
        finding
    };
    let scrambled = hazards.report("scrambled.json", &(0..600).map(scramble).collect::<Vec<_>>());
    assert_eq!(running.guard("add", &["--from", &scrambled, "--dry-run"]).status.code(), Some(1));

    let memory = OpenOptions::new().write(true).open(format!("/proc/{}/mem", running.pid)).unwrap();
    memory.write_all_at(&[0xcc], hazards.address("before_lock")).unwrap();
    refuses(&running, &[hazards.around_lock()], "differs from its file");
    assert_eq!(running.finish().interruptions, 0);

    let running = hazards.start("forbids-mmap");
    refuses(&running, &[hazards.lost_deposit()], "does not allow mmap");
    drop(running);
    let report = hazards.report("report.json", &[hazards.lost_deposit()]);
    let running = hazards.start("forbids-reboot");
    running.succeed("add", &["--from", &report]);
    running.after("passes", 1000);
    running.finish();

    let output = racewatch(["run", "--guard", &report, "--output", "/dev/null", "--", "echo", "runs"]);
    assert_eq!((output.status.code(), stdout(&output).as_str()), (Some(0), "runs\n"));
    assert!(stderr(&output).contains("no guard for deposit"), "{}", stderr(&output));
}
