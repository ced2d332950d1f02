//! Exit statuses, streams and errors, as cargo, CTest and scripts meet them.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::rig::{expose, racewatch, shot};
use crate::support::{RACEWATCH, stderr, stdout, succeed};

const TESTS: &str = r#"
use std::sync::Mutex;

fn count(is_atomic: bool) {
    let total = Mutex::new(0);
    let add = |after| {
        std::thread::sleep(std::time::Duration::from_millis(after));
        let old = *total.lock().unwrap();
        let mut total = total.lock().unwrap();
        *total = if is_atomic { *total } else { old } + 1;
    };
    std::thread::scope(|scope| [0, 10].map(|after| drop(scope.spawn(move || add(after)))));
    assert_eq!(*total.lock().unwrap(), 2);
}

#[test] fn sound() { count(true) }
#[test] fn racy() { count(false) }
"#;

#[test]
fn it_serves_as_cargos_runner() {
    let folder = tempfile::tempdir().unwrap();
    let manifest = "[package]\nname = 'counter'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n[workspace]\n";
    fs::write(folder.path().join("Cargo.toml"), manifest).unwrap();
    fs::write(folder.path().join("lib.rs"), TESTS).unwrap();
    let test = |name, runs| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&folder).args(["test", "--offline", "--lib", "--target-dir=target", name]);
        let runner = format!("{RACEWATCH} expose --runs {runs} --shrink 1s --");
        cargo.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", runner).env("RUST_BACKTRACE", "0").output().unwrap()
    };
    let (sound, racy) = (test("sound", 4), test("racy", 200));
    assert!(sound.status.success(), "{}", stderr(&sound));
    assert!(!racy.status.success() && stderr(&racy).contains("confirmed atomicity violation"), "{}", stderr(&racy));
}

#[test]
fn it_serves_as_ctests_launcher() {
    let (racy, sound) = (shot("overdraft.c", &[]), shot("overdraft.c", &["-DFIXED"]));
    let tests = [("racy", &racy, 200), ("sound", &sound, 4)].map(|(name, program, runs)| {
        format!("add_test({name} \"{RACEWATCH}\" expose --runs {runs} -- \"{}\")\n", program.path.display())
    });
    fs::write(racy.file("CTestTestfile.cmake"), tests.concat()).unwrap();
    let output = Command::new("ctest").current_dir(racy.folder.path()).output().expect("run `make deps`");
    let said = stdout(&output);
    assert!(said.contains("1 tests failed out of 2") && said.contains("racy (Failed)"), "{said}");
}

#[test]
fn a_test_that_always_fails_keeps_its_status() {
    let program = shot("ticket_counter.c", &["-DFIXED"]);
    let exposed = expose(&program, &["--runs=9", "--", "sh", "-c", "./service; exit 77"]).exits_with(77);
    assert_eq!((stdout(&exposed.output).as_str(), &exposed.failure()["passes_undelayed"]), ("sold 2\n", &false.into()));

    let late = expose(&program, &["--timeout=100ms", "--shrink=0s", "--", "sleep", "60"]).exits_with(66);
    assert_eq!(late.failure()["kind"], "timeout");

    fs::write(program.file("input"), "again\n").unwrap();
    let mut cat = racewatch(&program);
    cat.args(["expose", "--runs=2", "--", "cat"]).stdin(File::open(program.file("input")).unwrap());
    assert_eq!(succeed(&mut cat), "again\nagain\n");

    for (arguments, status, cause) in [
        (&["expose", "--", "./missing"][..], 1, "cannot start ./missing"),
        (&["expose", "--runs=0", "--", "true"], 2, "--runs"),
        (&["expose", "--schedule=nowhere/file", "--", "true"], 1, "cannot write to nowhere/file"),
        (&["expose", "--from=input", "--", "true"], 1, "not a racewatch JSON report"),
        (&["replay", "report.json"], 1, "not a schedule"),
    ] {
        let output = racewatch(&program).args(arguments).output().unwrap();
        assert!(output.status.code() == Some(status) && stderr(&output).contains(cause), "{}", stderr(&output));
    }
}

#[test]
fn it_needs_no_privilege() {
    const NOBODY: u32 = 65534;
    let program = shot("ticket_counter.c", &[]);
    fs::set_permissions(program.folder.path(), fs::Permissions::from_mode(0o777)).unwrap();
    succeed(Command::new("cp").arg(RACEWATCH).arg(program.file("racewatch")));
    let mut command = Command::new(program.file("racewatch"));
    command.current_dir(program.folder.path()).args(["expose", "--runs=200", "--", "./service"]);
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    let output = command.output().unwrap();
    assert!(output.status.code() == Some(66) && stderr(&output).contains("data race on sold"), "{}", stderr(&output));
}
