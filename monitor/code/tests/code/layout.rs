use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::process::Command;

use racewatch_code::{Error, Image};
use racewatch_model::{Addr, FileAddr};

use crate::common::{build, run, symbol};

#[test]
fn images_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<Image>();
}

#[test]
fn foreign_files_get_errors_of_their_own() {
    let good = fs::read(build("gcc", "sites.c").path).unwrap();
    let with = |at: usize, byte| {
        let mut bytes = good.clone();
        bytes[at] = byte;
        Image::from_bytes(bytes)
    };
    assert!(matches!(Image::from_bytes(Vec::new()), Err(Error::NotElf)));
    assert!(matches!(Image::from_bytes(b"#!/bin/sh\n".to_vec()), Err(Error::NotElf)));
    assert!(matches!(with(4, 1), Err(Error::Elf32)));
    assert!(matches!(with(18, 183), Err(Error::OtherMachine(183))));
    assert!(matches!(Image::from_bytes(good[..100].to_vec()), Err(Error::Damaged("program headers"))));
}

#[test]
fn identity_comes_from_notes_and_the_dynamic_section() {
    let image = build("gcc -shared -fPIC -Wl,--build-id=0x00c0ffee,-soname,libsites.so.3", "sites.c").stripped();
    assert_eq!(image.build_id().unwrap().0, "00c0ffee");
    assert_eq!(image.soname(), Some("libsites.so.3"));
    assert!(!image.is_go());
    assert_eq!(build(&format!("gcc -Wl,--build-id=0x{}", "ab".repeat(200)), "sites.c").image().build_id(), None);

    let go = build("go build -ldflags=-buildid=abc", "stack.go");
    assert!(go.stripped().is_go());
    // Newer toolchains derive a GNU build ID from their own.
    let has_gnu = go.image().section(".note.gnu.build-id").is_some();
    assert!(has_gnu || go.image().build_id().unwrap().0 == "616263");
}

/// Had the file been mapped, this would be a SIGBUS.
#[test]
fn a_file_that_is_truncated_while_it_is_open_gives_no_answers() {
    let built = build("gcc -O2 -g", "sites.c");
    let (start, image) = (symbol(&built.image(), "bump").range.start, built.image());
    File::create(&built.path).unwrap();
    assert_eq!((image.read(start, 1), image.section(".debug_info")), (None, None));
    assert!(image.symbol_at(start).is_none() && image.instructions(start..FileAddr(start.0 + 16)).is_empty());
}

#[test]
fn data_ranges_hold_variables_and_nothing_of_the_linker() {
    for command in ["gcc -O2", "gcc -O2 -static", "gcc -O2 -Wl,-z,norelro"] {
        let image = build(command, "sites.c").image();
        let is_data = |at| image.data_ranges().iter().any(|range| range.contains(&at));
        for (name, expected) in [("counter", true), ("setting", true), ("primes", false), ("bump", false)] {
            let at = symbol(&image, name).range.start;
            assert_eq!(is_data(at), expected, "{command}: {name}");
            assert!(image.span().contains(&at));
        }
        for name in [".got", ".got.plt", ".tdata"] {
            assert!(!is_data(image.section(name).unwrap().0), "{command}: {name}");
        }
        assert_eq!(image.read(symbol(&image, "setting").range.start, 2), Some(vec![7, 0]));
        assert_eq!(image.read(symbol(&image, "counter").range.start, 8), None);
        assert_eq!(image.read(FileAddr(image.code_ranges()[0].end.0 - 3), 100).unwrap().len(), 3);
    }
}

#[test]
fn the_bias_is_right_when_segments_share_a_page_of_the_file() {
    // lld's layout: read-only data at offset 0 and address 0, then code at offset 0x640 and address 0x1640.
    let mut bytes = fs::read(build("gcc", "sites.c").path).unwrap();
    bytes[56] = 2;
    let segments =
        [[1 | 4 << 32, 0, 0, 0, 0x640, 0x640, 0x1000], [1 | 5 << 32, 0x640, 0x1640, 0x1640, 0x2000, 0x2000, 0x1000]];
    bytes.splice(64..64 + 2 * 56, segments.as_flattened().iter().flat_map(|word: &u64| word.to_le_bytes()));
    let image = Image::from_bytes(bytes).unwrap();
    assert_eq!(image.load_bias(Addr(0x7000_1000), 0), Some(0x7000_0000));
    assert_eq!(image.load_bias(Addr(0x7000_3000), 0x2000), Some(0x7000_0000));
    assert_eq!(image.load_bias(Addr(0x7000_4000), 0x3000), None);
}

#[test]
fn compressed_sections_read_like_plain_ones() {
    let built = build("gcc -g", "sites.c");
    let (_, plain) = built.image().section(".debug_info").unwrap();
    for format in ["zlib", "zlib-gnu", "zstd"] {
        let path = built.path.with_extension(format);
        run(Command::new("objcopy").arg(format!("--compress-debug-sections={format}")).arg(&built.path).arg(&path));
        let image = crate::common::open(path);
        assert_eq!(image.section_size(".debug_info"), Some(plain.len() as u64), "{format}");
        assert_eq!(image.section(".debug_info").unwrap().1, plain, "{format}");
    }
    assert_eq!(built.image().section(".bss"), None);
}

#[test]
fn the_vdso_opens_from_memory() {
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let line = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap();
    let bounds: Vec<u64> = line.split(['-', ' ']).take(2).map(|hex| u64::from_str_radix(hex, 16).unwrap()).collect();
    let mut bytes = vec![0; (bounds[1] - bounds[0]) as usize];
    File::open("/proc/self/mem").unwrap().read_exact_at(&mut bytes, bounds[0]).unwrap();

    let image = Image::from_bytes(bytes).unwrap();
    assert_eq!(image.soname(), Some("linux-vdso.so.1"));
    assert_eq!(image.load_bias(Addr(bounds[0]), 0), Some(bounds[0]));
    let start = symbol(&image, "__vdso_clock_gettime").range.start;
    assert_eq!(image.function_at(start).unwrap().start, start);
}
