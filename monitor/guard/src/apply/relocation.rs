//! Tests moved instructions against the originals: a program runs once as it is, and again with hooks at random places
//! in every function of libc and libstdc++.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::rc::Rc;

use racewatch_model::{Pid, Reg};
use racewatch_probe::Process;

use super::change::{Change, Survey};
use super::{inject, list, stop_and_commit, target};
use crate::code::{Function, Module};
use crate::patch::{Hook, Hooks, Key, Patched, Step};
use crate::plan::{Guard, Plan};
use crate::runtime;

/// Functions take turns at these, so the guards that were passed are a lower bound on the functions that ran.
const GUARDS: usize = 1500;

fn hook_at_random(function: Function, guard: usize, rng: &mut fastrand::Rng) -> Option<Patched> {
    let mut hooks = Hooks::default();
    let key = Key { terms: vec![(Reg(rng.u8(5..16)), rng.i32(..))], constant: rng.i64(..) };
    let enter = Hook { guard, step: Step::Enter { key, mode: runtime::mode(true, 250) } };
    let leave = Hook { guard, step: Step::Leave };
    let function = Rc::new(function);
    let fits = |hooks: &Hooks| Patched::new(function.clone(), hooks.clone()).ok();
    let nodes = [function.entry].into_iter().chain((0..function.code.len() / 6).map(|_| rng.usize(function.nodes())));
    for node in nodes.filter(|&node| !function.is_padding(node)).take(40) {
        let mut alone = Hooks::default();
        alone.before.insert(node, vec![enter.clone(), leave.clone()]);
        if function.is_tail_call(node) {
            alone.escaping.insert(node, vec![leave.clone()]);
        }
        if fits(&alone).is_some() {
            hooks.before.append(&mut alone.before);
            hooks.escaping.append(&mut alone.escaping);
        }
    }
    fits(&hooks).filter(|_| !hooks.before.is_empty())
}

fn hook_all(module: &Rc<Module>, plan: &mut Plan, rng: &mut fastrand::Rng) {
    let mut taken = std::collections::BTreeSet::new();
    for range in module.image.functions() {
        let Ok(function) = Function::containing(module, range.start) else { continue };
        if function.parts.iter().all(|part| !taken.contains(&part.start)) {
            taken.extend(function.parts.iter().map(|part| part.start));
            plan.functions.extend(hook_at_random(function, plan.functions.len() % GUARDS, rng));
        }
    }
}

/// What the program prints, and what `meanwhile` makes of the process before and after.
fn run<T>(program: &Path, before: impl FnOnce(&Process), after: impl FnOnce(&Process) -> T) -> (Vec<String>, T) {
    let mut child = Command::new(program).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    let process = Process::open(Pid(child.id())).unwrap();
    before(&process);
    child.stdin.as_ref().unwrap().write_all(b"\n").unwrap();
    let output = lines.by_ref().take_while(|line| line != "done").collect();
    assert_eq!(child.try_wait().unwrap(), None);
    let result = after(&process);
    assert!(child.wait().unwrap().success());
    (output, result)
}

#[test]
fn libc_and_libstdcxx_compute_the_same_with_hooks_all_over() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("libraries");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/libraries.cpp");
    assert!(Command::new("g++").args(["-std=c++17", "-w", "-o"]).args([&program, &source]).status().unwrap().success());
    let patch = |process: &Process| {
        let survey = Survey::take(process).unwrap();
        let (modules, slack) = target::modules(process, &survey.mappings, inject::BOOTSTRAP.len() as u64);
        let guard = Guard { findings: vec![], regions: vec![], uncovered: vec![], per_object: true, timeout_ms: 250 };
        let (mut plan, mut rng) =
            (Plan { guards: vec![guard; GUARDS], ..Plan::default() }, fastrand::Rng::with_seed(1));
        let libraries = modules.iter().filter(|it| it.path.contains("/libc.so") || it.path.contains("/libstdc++"));
        libraries.for_each(|module| hook_all(module, &mut plan, &mut rng));
        let change = Change::prepare(process, survey, slack, &plan).unwrap();
        println!("{} functions have {} patches", plan.functions.len(), change.patches.len());
        assert!(plan.functions.len() > 5000);
        stop_and_commit(process, &change).unwrap();
    };
    let (original, ()) = run(&program, |_| {}, |_| {});
    let (patched, statuses) = run(&program, patch, |process| list(process).unwrap());
    assert!(original.len() > 300);
    assert_eq!(patched, original);
    let passed = statuses.iter().filter(|status| status.counters.passes > 0).count();
    println!("at least {passed} ran, with {} hooks", statuses.iter().map(|status| status.counters.passes).sum::<u64>());
    assert!(passed > 300);
}
