//! What is found, and what the report says about it.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use racewatch_model::report::{Action, Kind, ObjectKind, Storage, Verdict};

use crate::support::*;

#[test]
#[ignore = "needs root"]
fn a_report_is_enough_to_fix_the_bug() {
    let program = Program::build("sessions.c");
    let target = program.start();
    let report = target.attach(&["--until", "data-race", "--duration", PATIENCE]);
    let finding = confirmed(&report);
    assert_eq!((finding.kind, finding.variable.as_deref()), (Kind::DataRace, Some("session.refcount")));
    assert_eq!(finding.storage, Some(Storage::Heap));
    assert!(is_on_marks(&finding, "sessions.c"));
    for event in &finding.events {
        let functions: Vec<_> = event.stack.iter().filter_map(|frame| frame.function.as_deref()).collect();
        assert_eq!(functions[..2], ["retain", "handle"]);
        assert!(functions.contains(&"rig_enter"), "{functions:?}");
        assert!(event.stack[0].inlined);
        assert_eq!(event.stack[0].source.as_deref(), Some("session->refcount++; // BUG"));
        assert_eq!((event.action, event.size), (Action::Write, Some(4)));
        assert_eq!(event.thread_name.as_deref(), Some("clerk\x1b[31m"));
    }
    assert!(report.coverage.watches > 0 && report.coverage.holds > 0);

    let text = stdout(&racewatch(["attach", &target.pid(), "--until", "any", "--duration", PATIENCE]));
    assert!(text.contains("confirmed data race on session.refcount") && !text.contains('\x1b'), "{text}");
}

#[test]
#[ignore = "needs root"]
fn one_bug_is_one_finding_with_one_id() {
    let program = Program::build("sessions.c");
    let ids = [0, 1].map(|_| program.start().first_confirmed().id);
    assert_eq!(ids[0], ids[1]);

    let target = program.start_with(&["two-bugs"]);
    let spells =
        ["2s", "10s", "60s"].into_iter().map(|spell| target.attach(&["--budget", "5%", "--duration", spell]).findings);
    let mut shown = spells
        .map(|findings| findings.into_iter().filter(|finding| finding.verdict != Verdict::Benign).collect::<Vec<_>>());
    let findings = shown.find(|findings| findings.len() > 1).unwrap();
    let mut variables: Vec<_> = findings.iter().map(|finding| finding.variable.as_deref().unwrap()).collect();
    variables.sort_unstable();
    assert_eq!(variables, ["session.refcount", "turned_away"]);
    assert!(findings.iter().any(|finding| finding.id == ids[0]));
}

#[test]
#[ignore = "needs root"]
fn races_are_confirmed_in_every_language_and_kind_of_memory() {
    let names = [
        "race_virtual_map.cpp",
        "race_static_mut.rs",
        "race_go_append.go",
        "race_two_mappings.c",
        "race_cold_refund.c",
    ];
    for name in names {
        let program = Program::build(name);
        let finding = confirmed(&program.start().attach(&["--budget", "5%", "--until", "any", "--duration", PATIENCE]));
        assert!(is_on_marks(&finding, name), "{finding:#?}");
    }
}

#[test]
#[ignore = "needs root"]
fn without_the_source_a_direct_assignment_is_confirmed_and_its_atomic_twins_are_not() {
    let build = |name| Program::build_with(name, &["-fdebug-prefix-map=/=/nowhere/"]);
    let flags = ["--budget", "5%", "--until", "any", "--duration", PATIENCE];
    let finding = confirmed(&build("race_watermark.c").start().attach(&flags));
    assert!(is_on_marks(&finding, "race_watermark.c") && finding.events[0].stack[0].source.is_none(), "{finding:#?}");
    for name in ["clean_busy_hint.c", "clean_read_once.c"] {
        let finding = watch_for(&build(name).start().pid(), &[], |finding| finding.verdict != Verdict::Benign);
        assert_eq!(finding.verdict, Verdict::Suspected, "{finding:#?}");
    }
}

#[test]
#[ignore = "needs root"]
fn no_way_to_build_or_link_is_an_obstacle() {
    for compiler in [
        "gcc -O2 -static",
        "gcc -O0",
        "gcc -Os -no-pie -fno-pic",
        "clang -O2 -fuse-ld=lld",
        "gcc -O2 -fuse-ld=mold",
        "musl-gcc -O2",
        "musl-gcc -O2 -static",
    ] {
        let program = Program::build_by(compiler, "race_cold_refund.c", &["-g", "-pthread"]);
        let finding = confirmed(&program.start().attach(&["--budget", "5%", "--until", "any", "--duration", PATIENCE]));
        assert!(is_on_marks(&finding, "race_cold_refund.c") && finding.variable.is_some(), "{compiler}: {finding:#?}");
        // None but the second has frame pointers.
        let functions = || finding.events[0].stack.iter().filter_map(|frame| frame.function.as_deref());
        assert!(functions().any(|function| function == "rig_enter"), "{compiler}: {finding:#?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_process_whose_name_is_not_utf_8_is_searched_like_any_other() {
    let program = Program::build("sessions.c");
    assert!(is_on_marks(&program.start_with(&["latin-1"]).first_confirmed(), "sessions.c"));
}

#[test]
#[ignore = "needs root"]
fn the_one_debug_register_that_a_debugger_has_left_is_used() {
    let program = Program::build("sessions.c");
    assert!(is_on_marks(&program.start_with(&["debugger", "3"]).first_confirmed(), "sessions.c"));
}

#[test]
#[ignore = "needs root"]
fn a_rare_writer_and_an_access_inside_libc_are_witnessed() {
    for name in ["race_timer_tariff.c", "race_gmtime.c", "race_status_line.c"] {
        let program = Program::build(name);
        watch_for(&program.start().pid(), &[], |finding| {
            finding.verdict != Verdict::Benign && is_on_marks(finding, name)
        });
    }
}

#[test]
#[ignore = "needs root"]
fn a_race_on_a_thread_local_variable_is_found() {
    let name = "race_thread_local_tally.c";
    let program = Program::build(name);
    watch_for(&program.start().pid(), &[], |finding| finding.verdict != Verdict::Benign && is_on_marks(finding, name));
}

#[test]
#[ignore = "needs root"]
fn a_lock_that_both_threads_hold_to_read_orders_nothing_and_is_shown_as_such() {
    let program = Program::build("race_hits_under_read_lock.c");
    let finding = watch_for(&program.start().pid(), &[], |finding| finding.verdict != Verdict::Benign);
    assert_eq!(finding.variable.as_deref(), Some("entry.hits"));
    let mut held = finding.events.iter().flat_map(|event| &event.holding);
    assert!(held.all(|lock| lock.kind == ObjectKind::ReadLock), "{finding:#?}");
}

#[test]
#[ignore = "needs root"]
fn correct_programs_that_look_guilty_never_page() {
    let names = [
        "clean_ticket_one_word.c",
        "clean_ticket_two_words.c",
        "clean_token_ring.c",
        "clean_seqlock_writers.c",
        "clean_fenced_epochs.c",
        "clean_chase_lev.c",
        "clean_forked_globals.c",
        "clean_go_pool.go",
        "clean_name_beside_count.c",
        "benign_modified_mark.c",
    ];
    for name in names {
        let program = Program::build(name);
        let target = program.start();
        let report = target.attach(&["--budget", "20%", "--duration", "1500ms"]);
        assert!(report.coverage.watches > 0, "{name}");
        assert!(report.findings.iter().all(|finding| finding.verdict != Verdict::Confirmed), "{name}: {report:#?}");
        assert_eq!(target.failures(), 0, "{name}");
    }
}

#[test]
#[ignore = "needs root"]
fn reusing_what_a_release_store_has_handed_over_never_pages() {
    // With the source at hand, the built-in would be seen there.
    let program = Program::build_with("clean_completion_flag.c", &["-fdebug-prefix-map=/=/nowhere/"]);
    let report = program.start().attach(&["--budget", "20%", "--duration", "3s"]);
    assert!(report.coverage.holds > 0, "{report:#?}");
    assert!(report.findings.iter().all(|finding| finding.verdict != Verdict::Confirmed), "{report:#?}");
}

#[test]
#[ignore = "needs root"]
fn memcached_races_on_its_clock_and_serves_on() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let address = format!("127.0.0.1:{port}");
    let server =
        Started::spawn(Command::new("memcached").args(["-u", "nobody", "-l", "127.0.0.1", "-t", "4", "-p", &port]));
    eventually("memcached listens", || TcpStream::connect(&address).is_ok());
    let _load = Started::spawn(
        Command::new("memcaslap").args(["-s", &address, "-T", "1", "-c", "32", "-t", "150s"]).stdout(Stdio::null()),
    );

    // It is stripped. Its clock is the one 32-bit global that the main thread writes and the workers read.
    watch_for(&server.pid(), &[], |finding| {
        let is_clock = finding.events.iter().all(|event| {
            event.size == Some(4) && (event.action == Action::Write) == (event.thread.to_string() == server.pid())
        });
        is_clock && finding.verdict != Verdict::Benign && matches!(finding.storage, Some(Storage::Global { .. }))
    });
    let (mut client, mut answer) = (TcpStream::connect(&address).unwrap(), [0; 7]);
    client.write_all(b"version\r\n").unwrap();
    client.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"VERSION");
}
