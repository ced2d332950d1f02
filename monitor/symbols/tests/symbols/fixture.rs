use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use iced_x86::{Instruction, OpKind};
use racewatch_code::Image;
use racewatch_model::FileAddr;
use racewatch_symbols::{DebugSearch, Symbols, Variable};
use tempfile::TempDir;

pub const GCC: &str = "gcc -O2 -g server.c -o program";

/// A folder with a copy of one fixture, and the `program` that a shell command built from it.
pub struct Fixture {
    folder: TempDir,
    source: &'static str,
    /// The debug info cannot tell plain from atomic.
    is_vague: bool,
}

impl Fixture {
    pub fn build(source: &'static str, command: &str) -> Self {
        let is_vague = source.ends_with(".c") && command.contains("-gdwarf-4");
        let fixture = Self { folder: TempDir::new().unwrap(), source, is_vague };
        fs::copy(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(source), fixture.path(source))
            .unwrap();
        fixture.run(command);
        fixture
    }

    pub fn run(&self, command: &str) {
        let output = Command::new("sh").args(["-ec", command]).current_dir(&self.folder).output().unwrap();
        assert!(output.status.success(), "`{command}` failed: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn image(&self) -> Arc<Image> {
        Arc::new(Image::open(File::open(self.path("program")).unwrap()).unwrap())
    }

    pub fn symbols(&self) -> Symbols {
        self.symbols_with(DebugSearch::default())
    }

    pub fn symbols_with(&self, search: DebugSearch) -> Symbols {
        Symbols::new(self.image(), &self.path("program"), search)
    }

    pub fn address(&self, symbol: &str) -> FileAddr {
        self.image().find_symbols(|name| name == symbol)[0].range.start
    }

    pub fn lines(&self) -> Vec<(u32, String)> {
        (1..).zip(fs::read_to_string(self.path(self.source)).unwrap().lines().map(str::to_owned)).collect()
    }

    pub fn line_of(&self, text: &str) -> u32 {
        self.lines().into_iter().find(|(_, line)| line.contains(text)).unwrap().0
    }

    pub fn instructions(&self, code: Vec<Range<FileAddr>>) -> Vec<Instruction> {
        let image = self.image();
        code.into_iter().flat_map(|range| image.instructions(range)).collect()
    }

    /// What the memory operands in some code are found to be.
    pub fn touched(&self, symbols: &Symbols, code: Vec<Range<FileAddr>>) -> Vec<String> {
        let instructions = self.instructions(code).into_iter();
        let accesses = instructions.filter(|instruction| instruction.op_kinds().any(|kind| kind == OpKind::Memory));
        let answers =
            accesses.filter_map(|it| symbols.accessed(FileAddr(it.ip()), None, it.memory_size().size() as u64));
        answers.map(|variable| summary(&variable)).collect()
    }

    /// Checks each `// =>` comment of the source.
    #[track_caller]
    pub fn check_comments(&self, symbols: &Symbols) {
        let lines = self.lines();
        let expectations: Vec<_> =
            lines.iter().filter_map(|(at, line)| Some((*at, line.split_once("// => ")?.1))).collect();
        assert!(expectations.len() >= 5);
        let misses = expectations.iter().filter_map(|(line, expected)| {
            let found = self.touched(symbols, symbols.line(self.source, *line));
            let vague = expected.replace("Plain", "Unknown").replace("Atomic", "Unknown");
            let is_right = |found: &String| match self.is_vague && !expected.ends_with("bits") {
                true => *found == vague || (found == expected && expected.contains("Atomic")),
                false => found == expected,
            };
            (!found.iter().any(is_right)).then(|| format!("line {line}: {expected} is not in {found:?}"))
        });
        assert_eq!(misses.collect::<Vec<_>>(), [""; 0]);
        assert_eq!(symbols.problems(), [""; 0]);
    }
}

pub fn summary(variable: &Variable) -> String {
    let scalars = if variable.scalars == 1 { String::new() } else { format!(" x{}", variable.scalars) };
    let bits = if variable.bit_field { " bits" } else { "" };
    let sync = if variable.synchronisation { " sync" } else { "" };
    format!("{} {:?}{scalars}{bits}{sync}", variable.name, variable.access)
}
