//! libFuzzer's way in. `run.sh` builds it, and names the parser and its folder of inputs in the environment.
#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use racewatch_fuzz::{Parser, Specimen, damaged, parsers};

static CHOSEN: LazyLock<(Parser, Vec<Specimen>)> = LazyLock::new(|| {
    let name = env::var("FUZZ_PARSER").unwrap_or_default();
    let Some(parser) = parsers().find(|parser| parser.name == name) else {
        parsers().for_each(|parser| println!("{}", parser.name));
        std::process::exit(2);
    };
    let specimens = (parser.specimens)();
    (parser, specimens)
});

fn plant_specimens() {
    let (parser, specimens) = &*CHOSEN;
    for (n, specimen) in specimens.iter().enumerate() {
        let input = if parser.is_text { &specimen.bytes[..] } else { &[n as u8; 13] };
        fs::write(format!("{}/specimen-{n}", env::var("FUZZ_INPUTS").unwrap()), input).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: plant_specimens(), |input: &[u8]| {
    let (parser, specimens) = &*CHOSEN;
    (parser.feed)(if parser.is_text { input.to_vec() } else { damaged(specimens, input) });
});
