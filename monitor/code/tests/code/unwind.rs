//! Unwinds the stacks that the fixtures print.

use std::process::Command;

use racewatch_model::{Addr, FileAddr, Reg, Registers};

use crate::common::{Built, build, open, run, symbol};

struct Frame {
    function: String,
    line: Option<(String, u32)>,
    regs: Registers,
}

fn hex(text: &str) -> u64 {
    u64::from_str_radix(text, 16).unwrap()
}

fn frames(built: &Built) -> Vec<Frame> {
    let output = run(&mut Command::new(&built.path));
    let mut lines = output.lines();
    let mut numbers = || lines.next().unwrap().split_whitespace().map(hex).collect::<Vec<_>>();
    let (start, stack) = (numbers(), numbers());
    let modules: Vec<_> = (lines.map(|line| line.split_whitespace().collect::<Vec<_>>()))
        .filter(|fields| fields[1].contains('x') && fields.get(5).is_some_and(|path| path.starts_with('/')))
        .map(|fields| {
            let (image, (from, to)) = (open(fields[5]), fields[0].split_once('-').unwrap());
            (hex(from)..hex(to), image.load_bias(Addr(hex(from)), hex(fields[2])).unwrap(), image)
        })
        .collect();
    let mut read = |at: Addr| stack.get(at.0.checked_sub(start[1])? as usize / 8).copied();

    let mut regs = Registers { ip: start[0], ..Registers::default() };
    (regs[Reg::RSP], regs[Reg::RBP]) = (start[1], start[2]);
    let (mut frames, mut interrupted) = (Vec::new(), false);
    loop {
        let (_, bias, image) = modules.iter().find(|module| module.0.contains(&regs.ip)).expect(&built.command);
        let at = FileAddr(regs.ip - bias - u64::from(!interrupted));
        interrupted = image.is_signal_frame(at);
        let name = if interrupted { "signal" } else { image.symbol_at(at).map_or("?", |symbol| symbol.name) };
        frames.push(Frame { function: name.to_owned(), line: image.go_line(at), regs });
        match image.unwind(at, &regs, &mut read) {
            Some(caller) => regs = caller,
            None => return frames,
        }
    }
}

fn names(frames: &[Frame]) -> Vec<&str> {
    frames.iter().map(|frame| frame.function.as_str()).collect()
}

fn marked(frame: &Frame) -> [u64; 5] {
    [Reg::RBX, Reg::R12, Reg::R13, Reg::R14, Reg::R15].map(|reg| frame.regs[reg])
}

#[test]
fn c_stacks_unwind_through_signals_and_realignment_with_their_registers() {
    for command in [
        "gcc -O2 -fomit-frame-pointer",
        "gcc -O2 -static",
        "gcc -O2 -no-pie -fuse-ld=gold",
        "gcc -O2 -g -gz -fno-asynchronous-unwind-tables",
        "clang -O2",
    ] {
        let frames = frames(&build(command, "stack.c"));
        let names = names(&frames);
        assert_eq!(names[..6], ["dump", "signal", "inner", "realigned", "outer", "main"], "{command}");
        assert_eq!(names.last(), Some(&"_start"), "{command}");
        assert_eq!(marked(&frames[2]), [301, 302, 303, 304, 305], "{command}");
        assert_eq!(marked(&frames[4]), [101, 102, 103, 104, 105], "{command}");
    }
}

#[test]
fn frame_pointers_stand_in_for_missing_tables() {
    let frames = frames(&build("clang -O0 -fno-asynchronous-unwind-tables -fno-unwind-tables", "stack.c"));
    assert_eq!(names(&frames)[..6], ["dump", "signal", "inner", "realigned", "outer", "main"]);
}

#[test]
fn stripped_go_unwinds_to_goexit_with_lines() {
    let source = include_str!("../fixtures/stack.go");
    let line = source.lines().position(|line| line.contains("the line that the test")).unwrap() as u32 + 1;
    for command in [
        "go build -ldflags=-s",
        "go build -buildmode=pie -ldflags=-s",
        "go build -buildmode=pie -ldflags=-linkmode=external",
    ] {
        let frames = frames(&build(command, "stack.go"));
        assert_eq!(
            names(&frames),
            ["main.inner", "main.outer", "main.main", "runtime.main", "runtime.goexit"],
            "{command}"
        );
        let (file, found) = frames[1].line.clone().unwrap();
        assert!(file.ends_with("/stack.go"), "{command}: {file}");
        assert_eq!(found, line, "{command}");
    }
}

#[test]
fn go_restores_the_frame_pointer_and_stops_at_a_stack_switch() {
    let image = build("go build -ldflags=-s", "stack.go").image();
    let after_call = |name| {
        let code = image.instructions(symbol(&image, name).range);
        FileAddr(code.iter().find(|each| each.is_call_near() || each.is_call_near_indirect()).unwrap().ip())
    };
    let mut regs = Registers::default();
    (regs[Reg::RSP], regs[Reg::RBP]) = (0x1000, 0x1000);
    let mut read = |at: Addr| Some(at.0 + 0x5000);
    let caller = image.unwind(after_call("main.outer"), &regs, &mut read).unwrap();
    assert_eq!((caller[Reg::RBP], caller.ip, caller[Reg::RSP]), (0x6000, 0x6008, 0x1010));
    assert_eq!(image.unwind(after_call("runtime.systemstack"), &regs, &mut read), None);
}

#[test]
fn a_plt_stub_unwinds_before_and_after_its_push() {
    let image = build("gcc -O2 -fuse-ld=bfd -fcf-protection=none -Wl,-z,lazy", "sites.c").image();
    let stub = image.instructions(symbol(&image, "copy").range).last().unwrap().near_branch_target();
    for (offset, return_slot) in [(0, 0x1000), (11, 0x1008)] {
        let mut regs = Registers { ip: stub + offset, ..Registers::default() };
        regs[Reg::RSP] = 0x1000;
        let caller = image.unwind(FileAddr(regs.ip), &regs, &mut |at| Some(at.0)).unwrap();
        assert_eq!((caller.ip, caller[Reg::RSP]), (return_slot, return_slot + 8));
    }
}
