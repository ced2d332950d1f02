//! A schedule brings its failure back, and tells a fix from the bug.

use std::fs;
use std::process::Command;

use crate::rig::{SCHEDULE, provoke, racewatch, replay, shot};
use crate::support::{Program, source, stderr, stdout, succeed};

fn path(program: &Program) -> &str {
    program.path.to_str().unwrap()
}

#[test]
fn the_failure_comes_back_but_not_after_the_fix() {
    for name in ["ticket_counter.c", "overdraft.c", "two_ledgers.c"] {
        let (program, fixed) = (shot(name, &[]), shot(name, &["-DFIXED"]));
        assert_eq!(provoke(&program).failure()["delays"].as_array().unwrap().len(), 1, "{name}");
        let failures = (0..10).filter(|_| replay(&program, &[]).status.code() == Some(66)).count();
        assert!(failures >= 9, "{name}: {failures} of 10");
        let output = replay(&program, &["--runs=3", "--", path(&fixed)]);
        assert!(output.status.success() && stderr(&output).contains("passed 3 times"), "{name}: {}", stderr(&output));
    }
}

#[test]
fn another_build_is_mapped_by_source_or_refused() {
    let program = shot("overdraft.c", &[]);
    provoke(&program);
    let original = source("../expose/programs/overdraft.c");
    let rebuild = |text: &str, flags: &[&str]| {
        fs::write(program.file("overdraft.c"), text).unwrap();
        let mut gcc = Command::new("gcc");
        gcc.current_dir(program.folder.path()).args(["-pthread", "overdraft.c", "-o", "service", "-I"]);
        succeed(gcc.arg(original.parent().unwrap()).args(flags));
        let output = replay(&program, &["--runs=3"]);
        (output.status.code(), stderr(&output))
    };
    let text = fs::read_to_string(&original).unwrap();

    let (status, said) = rebuild(&("\n".repeat(40) + &text), &["-g", "-O0"]);
    assert!(status == Some(66) && said.contains("(the same text)"), "{said}");
    let (status, said) = rebuild(&text, &["-O1"]);
    assert!(status == Some(1) && said.contains("has no debug information"), "{said}");
    let (status, said) = rebuild(&text.replace("debit", "withdraw"), &["-g", "-O2"]);
    assert!(status == Some(1) && said.contains("knows debit"), "{said}");
}

#[test]
fn gdb_gets_the_process_at_the_failure_or_at_the_race() {
    let program = shot("drained_queue.c", &[]);
    provoke(&program);
    let gdb = |when: &str, commands: &[&str]| {
        let commands = commands.iter().map(|command| format!("--gdb-arg=-ex={command}"));
        let output = racewatch(&program).args(["replay", SCHEDULE, when, "--gdb-arg=-batch"]).args(commands).output();
        let output = output.unwrap();
        stdout(&output) + &stderr(&output)
    };
    let said = gdb("--gdb", &["backtrace 1", "print log"]);
    assert!(said.contains("log->lines++") && said.contains("(struct log *) 0x0"), "{said}");
    let said = gdb("--gdb=race", &["continue"]);
    assert!(said.contains("received signal SIGSEGV") && said.contains("log->lines++"), "{said}");
}

#[test]
fn a_deadlock_dumps_core() {
    let program = shot("two_ledgers.c", &[]);
    provoke(&program);
    let said = stderr(&replay(&program, &["--core"]));
    assert!(said.contains("deadlocked again"), "{said}");
    let is_core = |name: &String| name.starts_with("core");
    let mut names =
        fs::read_dir(program.folder.path()).unwrap().map(|it| it.unwrap().file_name().into_string().unwrap());
    let Some(core) = names.find(is_core) else {
        let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap();
        let is_forbidden = rustix::process::getrlimit(rustix::process::Resource::Core).maximum == Some(0);
        assert!(is_forbidden || !pattern.starts_with("core"), "{said}");
        return eprintln!("not checked: this host keeps no core dump in the working directory");
    };
    let mut gdb = Command::new("gdb");
    gdb.args(["-batch", "-ex", "thread apply all backtrace"]).arg(&program.path).arg(program.file(&core));
    let stacks = succeed(&mut gdb);
    assert!(stacks.contains(" post (") && stacks.contains(" close_books ("), "{stacks}");
}
