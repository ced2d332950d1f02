use std::fs;

use racewatch_symbols::DebugSearch;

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

/// The size comes from the section's header, which may also lie.
#[test]
fn gigabytes_of_compressed_debug_info_are_never_inflated() {
    let fixture = Fixture::build("server.c", &format!("{GCC} -gz=zlib"));
    let (mut bytes, size) = (fs::read(fixture.path("program")).unwrap(), fixture.image().section_size(".debug_info"));
    let header = [1, size.unwrap()].map(u64::to_le_bytes).concat();
    let at = 8 + bytes.windows(header.len()).position(|window| window == header).unwrap();
    for claimed in [3u64 << 30, u64::MAX, 100] {
        bytes[at..at + 8].copy_from_slice(&claimed.to_le_bytes());
        fs::write(fixture.path("program"), &bytes).unwrap();
        let symbols = fixture.symbols();
        let frames = symbols.frames(fixture.address("word"));
        assert_eq!((frames[0].function.as_deref(), frames[0].line), (Some("word"), None));
        assert_eq!(symbols.problems().len(), 1, "{claimed}");
    }
}
