use std::path::Path;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use racewatch_report::tsan::{self, Error, Frame};

/// Builds a fixture and returns what the sanitizer prints.
fn log_of(compiler: &str, flags: &[&str], fixture: &str) -> String {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(fixture);
    let built = Command::new(compiler).args(flags).arg("-o").arg(&program).arg(source).status();
    assert!(built.is_ok_and(|status| status.success()), "{compiler} failed; `make deps` installs it");
    // Older sanitizers abort when a newer kernel randomises the address space widely.
    let run = Command::new("setarch").arg("-R").arg(&program).env("TSAN_OPTIONS", "color=always").output().unwrap();
    String::from_utf8(run.stderr).unwrap()
}

fn assert_at(frame: &Frame, function: &str, file: &str, line: u32) {
    assert!(frame.function.as_ref().is_some_and(|name| name.starts_with(function)), "{frame:?}");
    assert!(frame.file.as_ref().is_some_and(|path| path.ends_with(file)), "{frame:?}");
    assert_eq!(frame.line, Some(line));
}

fn frame(function: &str, file: Option<&str>, line: Option<u32>) -> Frame {
    Frame { function: Some(function.into()), file: file.map(Into::into), line }
}

#[test]
fn gcc() {
    let log = log_of("g++", &["-g", "-fsanitize=thread"], "shop.cpp");
    let races = tsan::parse(&log).unwrap_or_else(|error| panic!("{error}\n{log}"));
    for (global, function, line) in [("shop::total", "add", 4), ("shop::label", "relabel", 5)] {
        let race = races.iter().find(|race| race.global.as_deref() == Some(global)).expect(&log);
        assert_eq!(race.stacks.len(), 2);
        for stack in &race.stacks {
            assert_at(&stack[0], function, "/shop.cpp", line);
            assert!(stack.iter().all(|frame| frame.function.as_deref() != Some("main")), "{stack:?}");
        }
    }
}

#[test]
fn go() {
    let log = log_of("go", &["build", "-race"], "cart.go");
    let races = tsan::parse(&log).unwrap_or_else(|error| panic!("{error}\n{log}"));
    assert_eq!(races[0].stacks.iter().map(Vec::len).collect::<Vec<_>>(), [2, 2]);
    for stack in &races[0].stacks {
        assert_at(&stack[0], "main.(*cart).add", "/cart.go", 7);
    }
}

const CLANG: &str = "\u{feff}[ RUN ] Shop.Sells\r
12:00:01 WARNING: ThreadSanitizer: data race (pid=5815)\r
12:00:01   Atomic write of size 8 at 0x7b04 by thread T2 (mutexes: write M0):\r
12:00:01     #0 __tsan_atomic64_store <null> (shop+0x11) (BuildId: 98aa)\r
order #7 was shipped (late)\r
12:00:01     #1 add(int, char const*) /src/my shop/till.cpp:6:51 (shop+0xd45b8) (BuildId: 98aa)\r
12:00:01     #2 void run<int, long>(int) lib/run.h:61 (shop+0xd45b8)\r
12:00:01     #3 start <null> (libpool.so+0xd44a2)\r
12:00:01     #4 <null> <null> (libstdc++.so.6+0xd44a2)\r
\r
12:00:01   Previous read of size 8 at 0x7b04 by main thread:\r
12:00:01     [failed to restore the stack]\r
\r
12:00:01   Location is heap block of size 8 at 0x7b04 allocated by main thread:\r
12:00:01     #0 main /src/main.cpp:3:1 (shop+0x1)\r
WARNING: ThreadSanitizer: heap-use-after-free (pid=5815)\r
  Write of size 8 at 0x7b04 by thread T2:\r
    #0 other /src/main.cpp:9:1 (shop+0x2)\r
";

#[test]
fn clang_among_other_output() {
    let first = vec![
        frame("add(int, char const*)", Some("/src/my shop/till.cpp"), Some(6)),
        frame("void run<int, long>(int)", Some("lib/run.h"), Some(61)),
        frame("start", None, None),
    ];
    assert_eq!(tsan::parse(CLANG), Ok(vec![tsan::Race { stacks: vec![first, vec![]], global: None }]));
}

#[test]
fn useless_logs_are_refused() {
    assert_eq!(tsan::parse("all tests passed\n"), Err(Error::NoRace));
    let stripped = "WARNING: ThreadSanitizer: data race\n Read of size 8 at 0x1 by T2:\n #0 <null> <null> (a+0x1)\n";
    assert_eq!(tsan::parse(stripped), Err(Error::NoNames));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_damaged_log_never_panics(at in 3..CLANG.len(), cut in 0..40usize, noise in "[#0 /:()+x'é\x1b\n]{0,12}") {
        let _ = tsan::parse(&[&CLANG[..at], &noise, CLANG.get(at + cut..).unwrap_or_default()].concat());
    }
}
