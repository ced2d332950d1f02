use std::fs;
use std::path::Path;
use std::sync::Arc;

use racewatch_code::Image;
use racewatch_model::{FileAddr, Reg};
use racewatch_symbols::{DebugSearch, Symbols};

use crate::fixture::{Fixture, GCC};

#[test]
fn debug_info_over_the_memory_cap_falls_back_to_symbols() {
    let fixture = Fixture::build("server.c", GCC);
    let symbols = fixture.symbols_with(DebugSearch { memory_cap: 1000, ..DebugSearch::default() });
    let frames = symbols.frames(fixture.address("word"));
    assert_eq!((frames[0].function.as_deref(), frames[0].line), (Some("word"), None));
    assert!(!symbols.has_debug_info());
    assert!(matches!(&symbols.problems()[..], [only] if only.contains("symbols stand in")));
}

/// Set `RACEWATCH_DAMAGE_ROUNDS` for a longer search.
#[test]
fn damaged_dwarf_and_code_cause_no_panic_or_hang() {
    let rounds = std::env::var("RACEWATCH_DAMAGE_ROUNDS").map_or(200, |rounds| rounds.parse().unwrap());
    for compiler in ["gcc", "clang"] {
        let fixture = Fixture::build("server.c", &format!("{compiler} -O2 -g server.c -o program"));
        let (image, intact) = (fixture.image(), fs::read(fixture.path("program")).unwrap());
        let names =
            [".debug_info", ".debug_info", ".debug_abbrev", ".debug_line", ".debug_loclists", ".debug_str", ".text"];
        let sections = names.map(|name| {
            let (_, bytes) = image.section(name).unwrap();
            let start = intact.windows(bytes.len()).position(|window| *window == *bytes).unwrap();
            start..start + bytes.len()
        });
        let code = fixture.instructions(image.functions().collect());
        let sites = code.iter().map(|instruction| FileAddr(instruction.ip()));
        let questions: Vec<_> = sites.flat_map(|at| [(at, None, 8), (at, Some(Reg::RDI), u64::MAX >> 1)]).collect();
        let first = fixture.address("first");
        for seed in 0..rounds {
            let (mut random, mut bytes) = (fastrand::Rng::with_seed(seed), intact.clone());
            let section = random.choice(&sections).unwrap();
            for _ in 0..random.usize(1..12) {
                bytes[random.usize(section.clone())] = if random.bool() { random.u8(..) } else { 0xff };
            }
            let image = Arc::new(Image::from_bytes(bytes).unwrap());
            let symbols = Symbols::new(image, Path::new("/program"), DebugSearch::default());
            assert_eq!(symbols.accessed_each(&questions).len(), questions.len());
            assert!(questions.iter().step_by(16).all(|(at, ..)| !symbols.frames(*at).is_empty()));
            assert!((0..40).all(|word| symbols.global(FileAddr(first.0 + 8 * word), 1 << word).is_some()));
            assert!(!symbols.function_named("word").is_empty());
            symbols.variable_named("first.routes[].id");
            symbols.field_named("conn.either.cell");
            symbols.line("server.c", 42);
        }
    }
}
