use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use racewatch_model::BuildId;
use racewatch_symbols::{DebugSearch, Symbols};

use crate::fixture::{Fixture, GCC};

const SEPARATE: &str = "objcopy --only-keep-debug program kept; strip program";

fn stripped() -> Fixture {
    Fixture::build("server.c", &format!("{GCC}; {SEPARATE}"))
}

fn id(fixture: &Fixture) -> BuildId {
    fixture.image().build_id().unwrap().clone()
}

fn file_in_tree(fixture: &Fixture, file: &str, tree: &str) {
    let id = id(fixture).0;
    let (head, tail) = id.split_at(2);
    fixture.run(&format!("mkdir -p {tree}/.build-id/{head}; ln -sf {file} {tree}/.build-id/{head}/{tail}.debug"));
}

fn in_root(fixture: &Fixture) -> Symbols {
    let search = DebugSearch { root: fixture.path("root"), ..DebugSearch::default() };
    Symbols::new(fixture.image(), Path::new("/bin/program"), search)
}

#[test]
fn a_debug_link_is_checked_by_build_id_or_by_checksum() {
    for flags in ["-Wl,--build-id", "-Wl,--build-id=none"] {
        let link = "mkdir .debug; objcopy --add-gnu-debuglink=kept program; mv kept .debug";
        let fixture = Fixture::build("server.c", &format!("{GCC} {flags}; {SEPARATE}; {link}"));
        fixture.check_comments(&fixture.symbols());
        fixture.run(&format!("gcc -O1 -g server.c -o .debug/kept {flags}"));
        assert!(!fixture.symbols().has_debug_info(), "{flags}");
    }
}

#[test]
fn a_debug_file_must_be_within_the_reach_of_the_targets_user() {
    let fixture = stripped();
    file_in_tree(&fixture, "../../../../../vault/kept", "root/usr/lib/debug");
    fixture.run("mkdir root/vault; mv kept root/vault");
    for (folder, file, is_read) in [(755, 644, true), (755, 600, false), (700, 644, false)] {
        fixture.run(&format!("chmod {folder} root/vault; chmod {file} root/vault/kept"));
        let search = DebugSearch { root: fixture.path("root"), user: Some(60_123), ..DebugSearch::default() };
        assert_eq!(Symbols::new(fixture.image(), Path::new("/bin/program"), search).has_debug_info(), is_read);
    }
}

#[test]
fn links_resolve_inside_the_root() {
    let fixture = stripped();
    file_in_tree(&fixture, fixture.path("kept").to_str().unwrap(), "root/usr/lib/debug");
    assert!(!in_root(&fixture).has_debug_info());
    file_in_tree(&fixture, "../../../../../../kept", "root/usr/lib/debug");
    assert!(!in_root(&fixture).has_debug_info());
    fixture.run("mkfifo root/kept");
    assert!(!in_root(&fixture).has_debug_info());
    fixture.run("mv kept root/kept");
    fixture.check_comments(&in_root(&fixture));
}

#[test]
fn compressed_sections() {
    for format in ["zlib", "zstd"] {
        let fixture = Fixture::build("server.c", &format!("{GCC}; objcopy --compress-debug-sections={format} program"));
        fixture.check_comments(&fixture.symbols());
    }
}

#[test]
fn what_dwz_moved_to_a_shared_file() {
    let shared = "/usr/lib/debug/.dwz/x86_64-linux-gnu/server.debug";
    let dwz =
        format!("cp program twin; mkdir -p root$(dirname {shared}); dwz -m root{shared} -M {shared} program twin");
    let fixture = Fixture::build("server.c", &format!("{GCC}; {dwz}; {SEPARATE}; mv kept root"));
    file_in_tree(&fixture, "/kept", "root/usr/lib/debug");
    fixture.check_comments(&in_root(&fixture));

    fixture.run(&format!("rm root{shared}"));
    let symbols = in_root(&fixture);
    let frame = symbols.frames(symbols.function_named("state_of")[0].start).remove(0);
    assert_eq!(frame.function.as_deref(), Some("state_of"));
    assert!(frame.line.is_some());
    assert!(symbols.problems()[0].contains("server.debug is missing"));
}

#[test]
fn split_dwarf() {
    for compiler in ["gcc -gdwarf-4", "gcc -gdwarf-5", "clang -gdwarf-5"] {
        let command = format!("{compiler} -O2 -gsplit-dwarf -c server.c; gcc server.o -o program");
        let fixture = Fixture::build("server.c", &command);
        fixture.check_comments(&fixture.symbols());
        if compiler.ends_with('4') {
            fixture.run("dwp server.dwo -o program.dwp; rm server.dwo");
            fixture.check_comments(&fixture.symbols());
        }
        fixture.run("rm -f server.dwo program.dwp");
        let symbols = fixture.symbols();
        assert_eq!(symbols.frames(fixture.address("word"))[0].function.as_deref(), Some("word"));
        assert!(symbols.problems()[0].contains("split debug info"), "{compiler}");
    }
}

#[test]
fn a_report_is_symbolised_elsewhere() {
    let fixture = Fixture::build("server.c", GCC);
    let (id, at) = (id(&fixture), fixture.address("word"));
    fixture.run(&format!("{SEPARATE}; mkdir flat; cp kept flat/program.debug"));
    file_in_tree(&fixture, "../../../kept", "tree");
    for folder in ["flat", "tree"] {
        let search = DebugSearch { debug_dirs: vec![fixture.path(folder)], ..DebugSearch::default() };
        let symbols = Symbols::find(&id, Path::new("/gone/program"), search.clone()).unwrap();
        assert_eq!(symbols.frames(at)[0].line, Some(fixture.line_of("c->either.word")));
        assert_eq!(symbols.accessed(at, None, 8), None);
        fixture.check_comments(&Symbols::find(&id, &fixture.path("program"), search.clone()).unwrap());
        for other in ["0123456789abcdef", "../../kept", "é", ""] {
            assert!(Symbols::find(&BuildId(other.into()), &fixture.path("program"), search.clone()).is_none());
        }
    }
}

fn asking(fixture: &Fixture, server: &TcpListener) -> DebugSearch {
    DebugSearch {
        debuginfod: vec![format!("http://{}/", server.local_addr().unwrap())],
        debuginfod_cache: Some(fixture.path("cache")),
        ..DebugSearch::default()
    }
}

/// Answers one request, and gives its first line.
fn answer(server: &TcpListener, status: &'static str, body: Vec<u8>) -> JoinHandle<String> {
    let server = server.try_clone().unwrap();
    thread::spawn(move || {
        let (mut stream, _) = server.accept().unwrap();
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let mut request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len()).unwrap();
        stream.write_all(&body).unwrap();
        request.remove(0)
    })
}

#[test]
fn debuginfod_answers_are_checked_and_cached() {
    let (fixture, server) = (stripped(), TcpListener::bind("127.0.0.1:0").unwrap());
    let cached = fixture.path(&format!("cache/{}/debuginfo", id(&fixture).0));
    let ask = |status, file| {
        let request = answer(&server, status, fs::read(fixture.path(file)).unwrap());
        let symbols = fixture.symbols_with(asking(&fixture, &server));
        let found = symbols.has_debug_info();
        assert_eq!(request.join().unwrap(), format!("GET /buildid/{}/debuginfo HTTP/1.1", id(&fixture).0));
        assert_eq!(cached.exists(), found);
        (found, symbols.problems().concat())
    };
    fixture.run("gcc -O1 -g server.c -o other; touch empty");
    assert_eq!(ask("404 Not Found", "empty"), (false, String::new()));
    assert!(ask("200 OK", "other").1.contains("another build ID"));
    assert_eq!(ask("200 OK", "kept"), (true, String::new()));
    fixture.check_comments(&fixture.symbols_with(asking(&fixture, &server)));
}

#[test]
fn a_debuginfod_server_that_never_answers_is_given_up() {
    let (fixture, server) = (stripped(), TcpListener::bind("127.0.0.1:0").unwrap());
    let search = DebugSearch { debuginfod_timeout: Duration::from_millis(100), ..asking(&fixture, &server) };
    let symbols = fixture.symbols_with(search);
    assert!(!symbols.has_debug_info());
    assert!(symbols.problems()[0].contains("timeout"), "{:?}", symbols.problems());
}
