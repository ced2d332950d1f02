use racewatch_model::FileAddr;
use racewatch_symbols::{Language, Symbols};

use crate::fixture::{Fixture, GCC};

fn stack(symbols: &Symbols, at: FileAddr) -> Vec<(Option<String>, Option<u32>, bool)> {
    symbols.frames(at).into_iter().map(|frame| (frame.function, frame.line, frame.inlined)).collect()
}

#[test]
fn symbols_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync>() {}
    shareable::<Symbols>();
}

#[test]
fn inlined_frames_come_first() {
    for compiler in ["gcc -g", "gcc -gdwarf-4", "clang -g"] {
        let fixture = Fixture::build("server.c", &format!("{compiler} -O2 server.c -o program"));
        let symbols = fixture.symbols();
        let at = symbols.function_named("retain")[0].start;
        let inner = (Some("retain".into()), Some(fixture.line_of("retain's line")), true);
        let outer = (Some("conn_open".into()), Some(fixture.line_of("retain(c)")), false);
        assert_eq!(stack(&symbols, at), [inner, outer], "{compiler}");
        for frame in symbols.frames(at) {
            assert_eq!(frame.file.as_deref(), fixture.path("server.c").to_str());
            assert_eq!(Some(frame.module.as_str()), fixture.path("program").to_str());
            assert_eq!((frame.address, frame.build_id.as_ref()), (at, fixture.image().build_id()));
        }
        assert_eq!(symbols.language(at), Language::C);
    }
}

#[test]
fn a_line_is_found_by_whole_parts_of_its_path() {
    let fixture = Fixture::build("server.c", GCC);
    let (symbols, line) = (fixture.symbols(), fixture.line_of("retain's line"));
    let code = symbols.function_named("retain");
    assert_eq!(symbols.line("./server.c", line), code);
    assert_eq!(symbols.line(fixture.path("server.c").to_str().unwrap(), line), code);
    for (file, line) in [("erver.c", line), ("other/server.c", line), ("", line), ("server.c", 1)] {
        assert_eq!(symbols.line(file, line), []);
    }
}

#[test]
fn cpp_names_need_only_symbols() {
    let fixture = Fixture::build("pool.cpp", "g++ -std=c++17 -O2 pool.cpp -o program");
    let (symbols, at) = (fixture.symbols(), fixture.address("_ZNK3net4Pool4waitEl"));
    assert!(!symbols.has_debug_info());
    assert_eq!(stack(&symbols, at), [(Some("net::Pool::wait(long) const".into()), None, false)]);
    assert_eq!(symbols.language(at), Language::Cpp);
    for query in ["wait", "Pool::wait", "net::Pool::wait", "net::Pool::wait(long) const"] {
        assert_eq!(symbols.function_named(query).iter().map(|code| code.start).collect::<Vec<_>>(), [at], "{query}");
    }
    assert_eq!(symbols.function_named("ool::wait"), []);
    assert_eq!(stack(&symbols, FileAddr(u64::MAX)), [(None, None, false)]);
}

#[test]
fn stripped_go_keeps_names_and_lines() {
    let fixture = Fixture::build("server.go", "go build -ldflags='-s -w' -o program server.go");
    let symbols = fixture.symbols();
    let at = symbols.function_named("main.(*server).count")[0].start;
    assert_eq!(
        stack(&symbols, at),
        [(Some("main.(*server).count".into()), Some(fixture.line_of("s.handled++")), false)]
    );
    assert_eq!(symbols.language(at), Language::Go);
}
