//! Feeds damaged input to each parser that racewatch has of its own. It may give wrong answers or an error, but it
//! never panics, hangs or takes much memory. The tests damage it from fixed seeds, and `make fuzz` by coverage.

mod binaries;
mod messages;
mod texts;

use std::ops::Range;
use std::path::{Path, PathBuf};

/// Sound input, and the parts of it that are worth damaging.
pub struct Specimen {
    pub bytes: Vec<u8>,
    areas: Vec<Range<usize>>,
}

impl Specimen {
    fn whole(text: &str) -> Self {
        Self { bytes: text.into(), areas: std::iter::once(0..text.len()).collect() }
    }
}

pub struct Parser {
    pub name: &'static str,
    pub specimens: fn() -> Vec<Specimen>,
    /// Says whether the input was accepted.
    pub feed: fn(Vec<u8>) -> bool,
    /// Its specimens are small enough for a fuzzer to change them directly, rather than through `damaged`.
    pub is_text: bool,
}

pub fn parsers() -> impl Iterator<Item = Parser> {
    binaries::PARSERS.into_iter().chain(texts::PARSERS).chain(messages::PARSERS)
}

/// The first byte of `edits` chooses a specimen, and each further six say what to do to it, and where.
pub fn damaged(specimens: &[Specimen], edits: &[u8]) -> Vec<u8> {
    let (&choice, edits) = edits.split_first().unwrap_or((&0, &[]));
    let Specimen { bytes, areas } = &specimens[usize::from(choice) % specimens.len()];
    let (mut bytes, mut length) = (bytes.clone(), bytes.len());
    for &[area, low, middle, high, manner, value] in edits.as_chunks().0 {
        let area = &areas[usize::from(area) % areas.len()];
        let at = area.start + u32::from_le_bytes([low, middle, high, 0]) as usize % area.len();
        match manner {
            0..4 => length = at,
            4..48 => bytes[at & !7..].iter_mut().take(8).for_each(|byte| *byte = 0xff),
            48..128 => bytes[at] = value,
            128.. => bytes[at] ^= 1 << (value % 8),
        }
    }
    bytes.truncate(length);
    bytes
}

fn in_checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

#[test]
fn no_damage_makes_a_parser_panic_or_hang() {
    let survives = |Parser { name, specimens, feed, is_text }| {
        let (specimens, mut random) = (specimens(), fastrand::Rng::with_seed(1));
        assert!(specimens.iter().all(|specimen| feed(specimen.bytes.clone())), "{name} refuses sound input");
        for _ in 0..if is_text { 2000 } else { 600 } {
            let mut edits = vec![0; 1 + 6 * random.usize(1..if is_text { 3 } else { 12 })];
            random.fill(&mut edits);
            feed(damaged(&specimens, &edits));
        }
    };
    std::thread::scope(|scope| parsers().for_each(|parser| drop(scope.spawn(move || survives(parser)))));
}
