//! Builds the fixtures.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;

use racewatch_code::{Image, Symbol};
use tempfile::TempDir;

pub struct Built {
    pub path: PathBuf,
    pub command: String,
    _folder: TempDir,
}

/// Runs a compiler's command line, such as `gcc -O2`, on a file of `tests/fixtures`.
pub fn build(command: &str, source: &str) -> Built {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("fixture");
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(source);
    let mut words = command.split(' ');
    run(Command::new(words.next().unwrap()).args(words).arg("-o").arg(&path).arg(source));
    Built { path, command: command.to_owned(), _folder: folder }
}

pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

pub fn open(path: impl AsRef<Path>) -> Image {
    Image::open(File::open(path).unwrap()).unwrap()
}

impl Built {
    pub fn image(&self) -> Image {
        open(&self.path)
    }

    pub fn stripped(&self) -> Image {
        let path = self.path.with_extension("stripped");
        run(Command::new("strip").arg("-o").arg(&path).arg(&self.path));
        open(path)
    }
}

pub fn symbol<'a>(image: &'a Image, name: &str) -> Symbol<'a> {
    image.find_symbols(|each| each == name).pop().unwrap_or_else(|| panic!("no symbol {name}"))
}
