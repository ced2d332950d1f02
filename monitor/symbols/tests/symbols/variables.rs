use iced_x86::Mnemonic;
use racewatch_model::{FileAddr, Reg};

use crate::fixture::{Fixture, GCC, summary};

#[track_caller]
fn check(source: &'static str, command: &str) -> Fixture {
    let fixture = Fixture::build(source, command);
    fixture.check_comments(&fixture.symbols());
    fixture
}

#[test]
fn c_from_gcc() {
    check("server.c", GCC);
    check("server.c", "gcc -O0 -g server.c -o program");
    check("server.c", "gcc -O2 -gdwarf-4 -fno-pie -no-pie server.c -o program");
    check("server.c", "gcc -O2 -g -shared -fPIC server.c -o program");
    check("server.c", "gcc -O2 -g -flto -rdynamic server.c -o program");
}

#[test]
fn c_from_clang() {
    check("server.c", "clang -O2 -g server.c -o program");
    check("server.c", "clang -O0 -g server.c -o program");
    check("server.c", "clang -O2 -gdwarf-4 -fno-omit-frame-pointer server.c -o program");
}

#[test]
fn cpp() {
    for compiler in ["g++", "clang++", "g++ -gdwarf-4 -fdebug-types-section"] {
        let fixture = check("pool.cpp", &format!("{compiler} -std=c++17 -O2 -g pool.cpp -o program"));
        let symbols = fixture.symbols();
        let in_node = fixture.touched(&symbols, symbols.function_named("net::tally"));
        assert!(in_node.iter().all(|found| found.ends_with("Atomic")), "{compiler}: {in_node:?}");
        assert_eq!(symbols.field_named("Pool.head_"), [(16, 8)]);
        assert_eq!(symbols.field_named("net::Pool.references"), [(0, 8)]);
    }
}

#[test]
fn rust() {
    let fixture = check("meter.rs", "rustc -O -g --edition 2021 meter.rs -o program");
    let symbols = fixture.symbols();
    let frames = symbols.frames(symbols.function_named("Meter::bill")[0].start);
    assert_eq!(frames.last().unwrap().function.as_deref(), Some("meter::Meter::bill"));
    assert_eq!(symbols.language(frames[0].address), racewatch_symbols::Language::Rust);
    assert_eq!(symbols.field_named("Meter.billed").len(), 1);
    assert_eq!(summary(&symbols.global(symbols.variable_named("OPS")[0].start, 8).unwrap()), "meter::OPS Atomic");
}

#[test]
fn go() {
    let fixture = check("server.go", "go build -o program server.go");
    let symbols = fixture.symbols();
    assert_eq!(symbols.field_named("main.server.handled"), [(8, 8)]);
    let totals = fixture.address("main.totals").0;
    assert_eq!(symbols.variable_named("main.totals.errors"), [FileAddr(totals + 8)..FileAddr(totals + 16)]);
}

#[test]
fn what_cannot_be_told_is_not_called_plain() {
    for compiler in ["gcc", "clang"] {
        let fixture = Fixture::build("server.c", &format!("{compiler} -O2 -g server.c -o program"));
        let symbols = fixture.symbols();
        for function in ["untyped", "previous_shared"] {
            let found = fixture.touched(&symbols, symbols.function_named(function));
            assert!(found.iter().all(|found| found == "conn.shared[] Atomic"), "{compiler} {function}: {found:?}");
        }
    }
}

#[test]
fn the_bytes_of_a_library_call() {
    let fixture = Fixture::build("server.c", GCC);
    let symbols = fixture.symbols();
    let code = fixture.instructions(symbols.function_named("rename_conn"));
    let call = code.iter().find(|instruction| instruction.mnemonic() == Mnemonic::Call).unwrap();
    for at in [call.ip(), call.next_ip() - 1].map(FileAddr) {
        assert_eq!(summary(&symbols.accessed(at, Some(Reg::RDI), 20).unwrap()), "conn.name[] Plain x20");
        assert_eq!(symbols.accessed(at, Some(Reg::RSI), 20), None);
    }
}

#[test]
fn globals_by_address() {
    let fixture = Fixture::build("server.c", GCC);
    let (stats, first) = (fixture.address("stats").0, fixture.address("first").0);
    let describe = |at, size| summary(&fixture.symbols().global(FileAddr(at), size).unwrap());
    assert_eq!(describe(stats + 8, 8), "stats.total_items Plain");
    assert_eq!(describe(stats, 16), "stats.{curr_items,total_items} Plain x2");
    assert_eq!(describe(stats + 8, 16), "stats.{total_items,hits} Atomic x2");
    assert_eq!(describe(stats + 24 + 16 * 7, 8), "stats.grid[][].id Plain");
    assert_eq!(describe(stats + 32, 64), "stats.grid[][] Plain x8");
    assert_eq!(describe(first + 4, 4), "first.lock Plain sync");
    assert_eq!(describe(first + 52, 1), "first.{rx,tx} Plain x2 bits");
    assert_eq!(describe(first + 80, 8), "first.name[] Unknown x8");
    assert_eq!(fixture.symbols().global(fixture.address("main"), 8), None);

    fixture.run("cp program whole; objcopy --strip-debug program");
    assert_eq!(describe(stats, 8), "stats Unknown");
    assert_eq!(describe(stats + 16, 8), "stats+0x10 Unknown");

    fixture.run("objcopy --strip-all --keep-section='.debug*' whole program");
    assert_eq!(describe(stats + 16, 8), "stats.hits Atomic");
}

#[test]
fn globals_and_fields_by_name() {
    let fixture = Fixture::build("server.c", GCC);
    let (symbols, stats) = (fixture.symbols(), fixture.address("stats").0);
    let offsets = |query| -> Vec<_> {
        symbols.variable_named(query).iter().map(|range| (range.start.0 - stats, range.end.0 - range.start.0)).collect()
    };
    assert_eq!(offsets(" stats.total_items\r\n"), [(8, 8)]);
    assert_eq!(offsets("stats"), [(0, 264)]);
    assert_eq!(offsets("stats.grid[][].weight"), (0..15).map(|index| (32 + 16 * index, 8)).collect::<Vec<_>>());
    for absent in ["", "stats.", "stats.total", "tats", "stats.grid[99]", "[", "main"] {
        assert_eq!(offsets(absent), [], "{absent}");
    }
    assert_eq!(symbols.variable_named("calls"), symbols.variable_named("tick::calls"));
    assert_eq!(symbols.variable_named("calls").len(), 1);
    assert_eq!(symbols.field_named("conn.refcount"), [(40, 4)]);
    assert_eq!(symbols.field_named("conn.{rx,tx}"), [(52, 1)]);
    assert_eq!(symbols.field_named("conn.plain[2]"), [(128, 8)]);
    assert_eq!(symbols.field_named("item.weight"), [(8, 8)]);
    assert_eq!(symbols.field_named("conn.absent"), []);
}
