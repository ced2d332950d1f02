//! A file may change while it is open. `tests/fuzz` has files that are damaged from the start.

use std::fs::File;

use crate::common::{build, symbol};

#[test]
fn a_file_that_shrinks_while_open_gives_nothing() {
    let built = build("gcc -O2", "sites.c");
    let (function, image) = (symbol(&built.image(), "bump").range, built.image());
    File::options().write(true).open(&built.path).unwrap().set_len(10).unwrap();
    assert_eq!(image.function_at(function.start), None);
    assert_eq!(image.instructions(function), []);
}
