//! A damaged file may give wrong answers, but it never panics or hangs.

use std::fs::{self, File};

use racewatch_code::{Image, calls, scan};
use racewatch_model::{Addr, FileAddr, Registers};

use crate::common::{build, symbol};

fn exercise(image: &Image, random: &mut fastrand::Rng) {
    let _ = (image.build_id(), image.soname(), image.span(), image.load_bias(Addr(0x1000), 0x1000));
    let _ = (image.section(".debug_info"), image.find_symbols(|name| calls::classify(name).is_some()));
    let count = image.function_count();
    if count < 100 {
        scan::candidates(image);
    }
    for _ in 0..count.min(16) {
        let Some(function) = image.function_by_index(random.usize(..count)) else { continue };
        let at = FileAddr(random.u64(function.start.0..=function.end.0));
        let _ = (image.symbol_at(at), image.go_line(at), image.instruction_before(at), image.callee_name(at));
        let _ = (scan::function(image, function.clone()), scan::takes_lock(image, function));
        let word = [0, u64::MAX, u64::MAX - 7, random.u64(..)][random.usize(..4)];
        image.unwind(at, &Registers { general: [word; 16], ..Registers::default() }, &mut |_| Some(word));
    }
}

/// Overwrites bytes in the headers and in the start of the named sections, and sometimes cuts the file short.
fn damage(command: &str, source: &str, sections: &[&str], rounds: u64) {
    let built = build(command, source);
    let (good, image) = (fs::read(&built.path).unwrap(), built.image());
    let mut areas = vec![0..1024, good.len() - 2048..good.len(), 0..good.len()];
    for name in sections {
        let (_, bytes) = image.section(name).unwrap();
        let start = good.windows(bytes.len()).position(|window| *window == *bytes).unwrap();
        areas.extend([start..start + bytes.len().min(72), start..start + bytes.len()]);
    }
    for seed in 0..rounds {
        let (mut bytes, mut random) = (good.clone(), fastrand::Rng::with_seed(seed));
        for _ in 0..random.usize(1..12) {
            let area = random.choice(&areas).unwrap();
            let at = random.usize(area.clone());
            match random.u8(..4) {
                0 => bytes[at & !7..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
                _ => bytes[at] ^= 1 << random.u8(..8),
            }
        }
        if seed % 8 == 0 {
            bytes.truncate(random.usize(..bytes.len()));
        }
        if let Ok(image) = Image::from_bytes(bytes) {
            exercise(&image, &mut random);
        }
    }
}

#[test]
fn damaged_c_programs() {
    damage("gcc -O2 -g -gz", "stack.c", &[".eh_frame", ".eh_frame_hdr", ".symtab", ".rela.plt", ".text"], 3000);
    damage("gcc -O2 -g -fno-asynchronous-unwind-tables -no-pie", "sites.c", &[".debug_frame", ".text"], 3000);
}

#[test]
fn damaged_go_programs() {
    damage("go build -ldflags=-s", "stack.go", &[".gopclntab"], 300);
}

#[test]
fn a_file_that_shrinks_while_open_gives_nothing() {
    let built = build("gcc -O2", "sites.c");
    let (function, image) = (symbol(&built.image(), "bump").range, built.image());
    File::options().write(true).open(&built.path).unwrap().set_len(10).unwrap();
    assert_eq!(image.function_at(function.start), None);
    assert_eq!(image.instructions(function), []);
}
