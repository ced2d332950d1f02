//! What any user's process can offer racewatch: ELF files, with their unwind tables, DWARF and Go tables.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use racewatch_code::{Image, calls, scan};
use racewatch_model::{Addr, FileAddr, Reg, Registers};
use racewatch_symbols::{DebugSearch, Symbols};

use crate::{Parser, Specimen, in_checkout};

const TABLES: [&str; 6] = [".eh_frame", ".eh_frame_hdr", ".debug_frame", ".symtab", ".rela.plt", ".text"];
const DWARF: [&str; 7] =
    [".debug_info", ".debug_abbrev", ".debug_line", ".debug_loclists", ".debug_rnglists", ".debug_str", ".text"];

pub const PARSERS: [Parser; 3] = [
    Parser {
        name: "elf",
        specimens: || {
            vec![
                built("gcc -O2 -g -gz", "code/tests/fixtures/stack.c", &TABLES),
                built("gcc -O2 -g -fno-asynchronous-unwind-tables -no-pie", "code/tests/fixtures/sites.c", &TABLES),
            ]
        },
        feed: code,
        is_text: false,
    },
    Parser {
        name: "go",
        specimens: || vec![built("go build -ldflags=-s", "code/tests/fixtures/stack.go", &[".gopclntab"])],
        feed: code,
        is_text: false,
    },
    Parser {
        name: "dwarf",
        specimens: || {
            ["gcc -O2 -g", "clang -O2 -g"].map(|it| built(it, "symbols/tests/fixtures/server.c", &DWARF)).into()
        },
        feed: symbols,
        is_text: false,
    },
];

/// Its areas are the headers, and the start and the whole of those of `sections` that it has.
fn built(compiler: &str, source: &str, sections: &[&str]) -> Specimen {
    let (folder, mut words) = (tempfile::tempdir().unwrap(), compiler.split(' '));
    let (path, mut command) = (folder.path().join("program"), Command::new(words.next().unwrap()));
    command.args(words).arg("-o").arg(&path).arg(in_checkout("monitor").join(source));
    assert!(command.status().is_ok_and(|status| status.success()), "{command:?} failed; run `make deps`");
    let bytes = fs::read(path).unwrap();
    let image = Image::from_bytes(bytes.clone()).unwrap();
    let mut areas = vec![0..1024, bytes.len() - 2048..bytes.len()];
    for (_, section) in sections.iter().filter_map(|name| image.section(name)) {
        let start = bytes.windows(section.len()).position(|window| *window == *section);
        areas.extend(start.into_iter().flat_map(|at| [at..at + section.len().min(72), at..at + section.len()]));
    }
    Specimen { bytes, areas }
}

fn code(bytes: Vec<u8>) -> bool {
    let Ok(image) = Image::from_bytes(bytes) else { return false };
    let _ = (image.build_id(), image.soname(), image.span(), image.load_bias(Addr(0x1000), 0x1000));
    let _ = (image.section(".debug_info"), image.find_symbols(|name| calls::classify(name).is_some()));
    let (count, mut random) = (image.function_count(), fastrand::Rng::with_seed(1));
    if count < 100 {
        scan::candidates(&image, |_| true);
    }
    for function in (0..count).step_by(1 + count / 24).filter_map(|index| image.function_by_index(index)) {
        let at = FileAddr(random.u64(function.start.0..=function.end.0));
        let _ = (image.symbol_at(at), image.go_line(at), image.instruction_before(at), image.callee_name(at));
        let _ = (scan::function(&image, function.clone()), scan::takes_lock(&image, function));
        let word = [0, u64::MAX, u64::MAX - 7, random.u64(..)][random.usize(..4)];
        image.unwind(at, &Registers { general: [word; 16], ..Registers::default() }, &mut |_| Some(word));
    }
    count > 0
}

fn symbols(bytes: Vec<u8>) -> bool {
    let Ok(image) = Image::from_bytes(bytes).map(Arc::new) else { return false };
    let symbols = Symbols::new(image.clone(), Path::new("/program"), DebugSearch::default());
    let code = image.functions().take(64).flat_map(|function| image.instructions(function));
    for (n, instruction) in code.take(1000).enumerate().step_by(3) {
        let at = FileAddr(instruction.ip());
        let (pointer, size) = if n % 4 == 0 { (Some(Reg::RDI), u64::MAX >> 1) } else { (None, 8) };
        let _ = (symbols.accessed(at, pointer, size), symbols.language(at), symbols.gcc_version(at));
        assert!(!symbols.frames(at).is_empty());
    }
    for global in image.find_symbols(|name| name == "first").iter().take(1).map(|symbol| symbol.range.start.0) {
        (0..40).for_each(|word| drop(symbols.global(FileAddr(global.wrapping_add(8 * word)), 1 << word)));
    }
    let _ = (symbols.function_named("word"), symbols.line("server.c", 42));
    let _ = (symbols.variable_named("first.routes[].id"), symbols.field_named("conn.either.cell"));
    symbols.has_debug_info()
}
