use std::fs;
use std::path::Path;

use racewatch_symbols::{DebugSearch, Symbols};

use crate::fixture::{Fixture, GCC};

#[test]
fn only_fresh_public_source_inside_the_root_is_shown() {
    let files = r#"mkdir -p root/private; cd root
        printf '\357\273\277first\r\n\t x\033[2J++; \r\n\r\n%0300d' 0 > open.c
        for name in secret.c notes.txt private/open.c newer.c; do echo text > $name; done
        chmod 644 *.c notes.txt private/open.c; chmod 600 secret.c; chmod 700 private
        touch -d 2001-01-01 *.c notes.txt private/open.c ../server.c; touch -d tomorrow newer.c
        ln -s notes.txt link.c; mkfifo pipe.c; cp ../program ."#;
    let fixture = Fixture::build("server.c", &format!("{GCC}; {files}"));
    let open = |binary| {
        let search = DebugSearch { root: fixture.path("root"), binary, ..DebugSearch::default() };
        Symbols::new(fixture.image(), Path::new("/program"), search)
    };
    let (stranger, owner) = (open(None), open(Some(fs::metadata(fixture.path("program")).unwrap())));

    assert_eq!(stranger.source_line("/open.c", 1).as_deref(), Some("first"));
    assert_eq!(stranger.source_line("/open.c", 2).as_deref(), Some("x [2J++;"));
    assert_eq!(stranger.source_line("/open.c", 4), Some("0".repeat(200) + "…"));
    for line in [0, 3, 5, u32::MAX] {
        assert_eq!(stranger.source_line("/open.c", line), None);
    }
    for private in ["/secret.c", "/private/open.c"] {
        assert_eq!(stranger.source_line(private, 1), None, "{private}");
        assert_eq!(owner.source_line(private, 1).as_deref(), Some("text"), "{private}");
    }
    let binary = Some(fs::metadata(fixture.path("program")).unwrap());
    let search = DebugSearch { root: fixture.path("root"), user: Some(60_123), binary, ..DebugSearch::default() };
    let run_by_another = Symbols::new(fixture.image(), Path::new("/program"), search);
    assert_eq!(["/open.c", "/secret.c"].map(|it| run_by_another.source_line(it, 1).is_some()), [true, false]);
    let outside = fixture.path("server.c");
    for never in ["/notes.txt", "/link.c", "/pipe.c", "/newer.c", "/../server.c", outside.to_str().unwrap(), ""] {
        assert_eq!(owner.source_line(never, 1), None, "{never}");
    }
}
