//! Each refusal names its cause and its remedy.

use std::fs;
use std::process::{Command, Output};

use crate::support::*;

fn assert_fails(output: &Output, status: i32, words: &str) {
    let text = stderr(output) + &stdout(output);
    assert!(
        output.status.code() == Some(status) && text.contains(words),
        "wanted {status} and {words:?}: {:?} {text}",
        output.status
    );
}

#[test]
fn bad_usage_exits_with_2() {
    for (arguments, words) in [
        (&["attach", "1", "--duration", "30"][..], "such as 500ms"),
        (&["attach", "1", "--duration", "-5s"], "such as 500ms"),
        (&["attach", "1", "--budget", "1"], "such as 0.5%"),
        (&["attach", "1", "--budget", "200%"], "from 0% to 100%"),
        (&["attach", "1", "--until", "race"], "data-race"),
        (&["attach", "memcached"], "process id"),
        (&["run"], "<CMD>"),
    ] {
        assert_fails(&racewatch(arguments), 2, words);
    }
}

#[test]
fn what_is_no_process_to_watch_is_named() {
    let program = Program::build("sessions.c");
    let target = program.start();
    let tasks = fs::read_dir(format!("/proc/{}/task", target.pid())).unwrap();
    let thread =
        tasks.map(|task| task.unwrap().file_name().into_string().unwrap()).find(|tid| *tid != target.pid()).unwrap();
    assert_fails(&racewatch(["attach", &thread]), 1, &format!("attach to {}", target.pid()));
    assert_fails(&racewatch(["attach", "4194305"]), 1, "no process has the id 4194305");
    assert_fails(&racewatch(["attach", "0"]), 1, "no process has the id 0");
    assert_fails(
        &Command::new("sh").args(["-c", r#"exec "$0" attach $$"#, RACEWATCH]).output().unwrap(),
        1,
        "racewatch itself",
    );

    let ended = Started::spawn(&mut Command::new("true"));
    eventually("it ends", || status(&ended.pid(), "State").as_deref() == Some("Z"));
    assert_fails(&racewatch(["attach", &ended.pid()]), 1, "has exited");
}

/// Both are refused from what `/proc` says of them, before anything is attached.
#[test]
#[ignore = "needs the host's PID namespace and a kernel that runs 32-bit programs"]
fn a_kernel_thread_and_a_32_bit_program_are_refused() {
    assert_eq!(status("2", "Name").as_deref(), Some("kthreadd"), "this test needs the host's PID namespace");
    assert_fails(&racewatch(["attach", "2"]), 1, "kernel thread");
    let program = Program::build_with("wait32.c", &["-m32"]);
    assert_fails(&racewatch(["attach", &program.start().pid()]), 1, "32-bit");
}

#[test]
fn bad_files_are_refused_before_any_watching() {
    let sleeper = Started::spawn(Command::new("sleep").arg("300"));
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).into_os_string().into_string().unwrap();
    let (kept, rules) = (path("kept.json"), path("rules"));
    fs::write(&kept, "an earlier report").unwrap();
    fs::write(&rules, "race:a\nrase:b\n").unwrap();
    for (arguments, words) in [
        (["--output", &path("missing/report.json")], "cannot write to"),
        (["--output", &path("")], "cannot write to"),
        (["--suppressions", &path("missing")], "cannot read"),
        (["--suppressions", &rules], "line 2"),
    ] {
        assert_fails(&racewatch(["attach", &sleeper.pid()].iter().chain(&arguments)), 1, words);
    }
    assert_fails(&racewatch(["attach", "0", "--output", &kept]), 1, "no process");
    assert_fails(&racewatch(["symbolise", &kept, "--output", &kept]), 1, "kept.json");
    assert_fails(&racewatch(["scan", &rules]), 1, "ELF");
    assert_eq!(fs::read_to_string(&kept).unwrap(), "an earlier report");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
#[ignore = "needs root"]
fn missing_privileges_and_taken_registers_name_the_remedy() {
    let program = Program::build("sessions.c");
    let without_capabilities = |arguments: &[&str]| {
        Command::new("setpriv")
            .args(["--bounding-set=-all", "--inh-caps=-all", RACEWATCH])
            .args(arguments)
            .output()
            .unwrap()
    };
    assert_fails(&without_capabilities(&["attach", &program.start().pid()]), 1, "CAP_BPF");
    assert_fails(&without_capabilities(&["doctor"]), 1, "CAP_BPF");
    assert_fails(&racewatch(["attach", &program.start_with(&["debugger", "4"]).pid()]), 1, "debug registers");
    assert_fails(&racewatch(["run", "--", "/no/such/command"]), 1, "cannot start /no/such/command");
}

#[test]
#[ignore = "needs root"]
fn another_user_cannot_redirect_the_output() {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, chown, lchown, symlink};
    let program = Program::build("pace.c");
    let [private, link, planted] = ["private", "link", "planted"].map(|name| program.file(name));
    let scan = |to: &std::path::Path| racewatch([&"scan".into(), &program.path, &"--output".into(), &to.to_owned()]);
    fs::write(&private, "root's own").unwrap();
    symlink(&private, &link).unwrap();
    lchown(&link, Some(60_123), None).unwrap();
    assert_fails(&scan(&link), 1, "another user's link");
    assert_eq!(fs::read_to_string(&private).unwrap(), "root's own");
    chown(&private, Some(60_123), None).unwrap();
    assert!(scan(&link).status.success());

    fs::write(&planted, "").unwrap();
    chown(&planted, Some(60_123), None).unwrap();
    fs::set_permissions(&planted, fs::Permissions::from_mode(0o4777)).unwrap();
    assert!(scan(&planted).status.success());
    assert_eq!(fs::metadata(&planted).unwrap().mode() & 0o7777, 0o644);
}

#[test]
#[ignore = "needs root"]
fn a_read_that_never_returns_ends_the_watching_with_a_report() {
    let program = Program::build("stalling.c");
    let target = program.start();
    let output = racewatch(["attach", &target.pid(), "--format", "json"]);
    assert_fails(&output, 1, "userfaultfd");
    assert!(parse(&stdout(&output)).coverage.blind.iter().any(|line| line.contains("ended early")));
    assert_eq!(target.failures(), 0);
}
