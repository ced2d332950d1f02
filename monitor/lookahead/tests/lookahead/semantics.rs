//! The emulator against the CPU: random integer programs must compute the same index on both.

use racewatch_lookahead::{Lookahead, Place};

use crate::support::Program;

const FUNCTIONS: usize = 60;
const TYPES: [&str; 8] = ["int8_t", "uint8_t", "int16_t", "uint16_t", "int32_t", "uint32_t", "int64_t", "uint64_t"];

fn expression(rng: &mut fastrand::Rng, depth: u32) -> String {
    if depth == 0 {
        return rng.choice(["a", "b", "c", "a", "b", "c", "7", "0x80000001", "-3"]).unwrap().to_owned();
    }
    let kind = rng.choice(TYPES).unwrap();
    let [x, y] = [0, 1].map(|_| format!("({kind})({})", expression(rng, depth - 1)));
    match rng.u8(0..11) {
        0..3 => format!("{x} {} {y}", rng.choice(["+", "-", "*", "&", "|", "^"]).unwrap()),
        3 => format!("({x} {} {y}) + a", rng.choice(["<", "<=", "==", "!=", ">", ">="]).unwrap()),
        4 => format!("{x} {} ({y} & 31)", rng.choice(["<<", ">>"]).unwrap()),
        5 => format!("{x} {} (({y} & 63) + 1)", rng.choice(["/", "%"]).unwrap()),
        6 => format!("{x} {} {}", rng.choice(["/", "%", ">>"]).unwrap(), rng.u8(3..30)),
        7 => format!("{x} < {y} ? b : ~c"),
        8 => {
            format!("__builtin_{}({x} | 256) + {y}", rng.choice(["ctzl", "clzl", "ctz", "bswap64", "bswap32"]).unwrap())
        }
        9 => format!("_mm_movemask_epi8(_mm_cmpeq_epi8(_mm_set1_epi8({x}), _mm_set_epi64x(a, {y}))) + c"),
        _ => format!("-{x} ^ ((uint64_t){y} << 13 | (uint64_t){y} >> 51)"),
    }
}

#[test]
fn integer_code_computes_what_the_cpu_does() {
    for (seed, (compiler, level)) in
        [("gcc", "-O0"), ("gcc", "-O2"), ("gcc", "-Os"), ("clang", "-O2")].into_iter().enumerate()
    {
        let mut rng = fastrand::Rng::with_seed(seed as u64);
        let arguments = [rng.u64(..), rng.u64(..), rng.u64(..)];
        let mut source =
            "#include <emmintrin.h>\n#include <stdint.h>\n#include <stdio.h>\nchar table[65521];\n".to_owned();
        let mut main = String::new();
        for n in 0..FUNCTIONS {
            let (value, [a, b, c]) = (expression(&mut rng, 3), arguments);
            source += &format!(
                "long f{n}(uint64_t a, uint64_t b, uint64_t c) {{ long i = (uint64_t)({value}) % 65521; table[i] = 1; return i; }}\n"
            );
            main += &format!("printf(\"%ld\\n\", f{n}({a}u, {b}u, {c}u));");
        }
        let program = Program::build(compiler, level, &format!("{source}int main(void) {{ {main} }}"));
        let (table, mut lookahead) = (program.address_of("table").0, Lookahead::new(1));
        let expected = program.output();
        assert_eq!(expected.lines().count(), FUNCTIONS);
        for (n, index) in expected.lines().enumerate() {
            let foresight =
                lookahead.explore(program.view(), &program.entering(&format!("f{n}"), &arguments), Place::Chosen);
            let found =
                foresight.sightings.iter().find_map(|sighting| sighting.bytes).map(|bytes| bytes.address.0 - table);
            assert_eq!(found, index.parse().ok(), "{compiler} {level}: {}", source.lines().nth(n + 4).unwrap());
        }
    }
}

/// A target's memory is arbitrary, so a thread can seem to be anywhere with anything in its registers.
#[test]
fn any_state_gives_a_bounded_run() {
    let program = Program::build("gcc", "-O2", include_str!("idioms.c"));
    let (mut rng, mut lookahead) = (fastrand::Rng::with_seed(9), Lookahead::new(9));
    let (code, start) = (program.module.image.code_ranges()[0].clone(), program.entering("main", &[]));
    let main = program.module.image.find_symbols(|name| name == "main")[0].range.start.0;
    for _ in 0..3000 {
        let mut snapshot = start.clone();
        snapshot.registers.ip = snapshot.registers.ip - main + rng.u64(code.start.0..code.end.0);
        let values =
            [0, 1, u64::MAX, u64::MAX - 7, 1 << 63, rng.u64(..), program.address_of("counter").0, start.stack_start.0];
        snapshot.registers.general = [0; 16].map(|_| rng.choice(values).unwrap());
        assert!(lookahead.explore(program.view(), &snapshot, Place::Random).sightings.len() < 2500);
    }
}
