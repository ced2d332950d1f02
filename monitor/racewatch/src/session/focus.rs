//! Resolves `--focus` to code and data in the targets.

use std::fs::Metadata;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use racewatch_engine::Focus;
use racewatch_lookahead::access;
use racewatch_model::report::file_name;
use racewatch_model::{FileAddr, Form, Pid, Reg, Sighting};
use racewatch_report::tsan;
use racewatch_symbols::Symbols;

use super::catalogue::Catalogue;
use super::targets::Targets;
use crate::commands::parse_file;

/// How many frames of each stack in a ThreadSanitizer log are followed. The top one is often a library's.
const LOGGED_FRAMES: usize = 2;
const MAX_ACCESSES: usize = 4096;

enum Term {
    /// A variable, a field or a function.
    Name(String),
    Line(String, u32),
    /// From a log, whose line may have moved since.
    Frame(tsan::Frame),
}

pub struct Query {
    pub text: String,
    terms: Vec<Term>,
}

impl Query {
    pub fn parse(text: &str) -> Result<Self> {
        let line =
            text.rsplit_once(':').and_then(|(file, line)| Some(Term::Line(file.to_owned(), line.trim().parse().ok()?)));
        let terms = if is_log(
            text,
            line.is_some(),
            Path::new(text).metadata().ok().filter(Metadata::is_file).map(|it| it.mode()),
        ) {
            let terms_of = |race: tsan::Race| {
                let frames = race.stacks.into_iter().flat_map(|stack| stack.into_iter().take(LOGGED_FRAMES));
                frames.map(Term::Frame).chain(race.global.map(Term::Name))
            };
            parse_file(Path::new(text), tsan::parse)?.into_iter().flat_map(terms_of).collect()
        } else {
            vec![line.unwrap_or_else(|| Term::Name(text.trim().to_owned()))]
        };
        Ok(Self { text: text.to_owned(), terms })
    }
}

/// A Go name can have slashes, and a function can share its name with a program in this folder.
fn is_log(text: &str, has_line: bool, file_mode: Option<u32>) -> bool {
    let is_path = ["/", "./", "../"].iter().any(|start| text.starts_with(start));
    is_path && !has_line || file_mode.is_some_and(|mode| mode & 0o111 == 0 || text.contains('.'))
}

impl Term {
    fn code(&self, symbols: &Symbols) -> Vec<Range<FileAddr>> {
        match self {
            Self::Name(name) => symbols.function_named(name),
            Self::Line(file, line) => symbols.line(file, *line),
            Self::Frame(tsan::Frame { function, file, line }) => {
                let name = file.as_deref().map(file_name);
                let by_line =
                    name.zip(*line).map(|(file, line)| symbols.line(file, line)).filter(|ranges| !ranges.is_empty());
                by_line
                    .or_else(|| Some(symbols.function_named(function.as_deref()?.split('(').next()?)))
                    .unwrap_or_default()
            }
        }
    }
}

pub struct Resolved {
    pub focus: Focus,
    pub accesses: Vec<(Pid, Sighting)>,
    /// The queries that matched nothing.
    pub unmatched: Vec<String>,
}

pub fn resolve(queries: &[Query], targets: &Targets, catalogue: &Catalogue) -> Resolved {
    let mut resolved = Resolved { focus: Focus::default(), accesses: Vec::new(), unmatched: Vec::new() };
    let size = |focus: &Focus| focus.code.len() + focus.data.len() + focus.fields.len();
    for query in queries {
        let Resolved { focus, accesses, unmatched } = &mut resolved;
        let before = size(focus);
        let modules =
            targets.iter().flat_map(|target| target.space.modules().iter().map(|loaded| (target.process.pid, loaded)));
        for (pid, loaded) in modules.filter(|(_, loaded)| !loaded.module.is_runtime) {
            let (module, symbols) = (&loaded.module, &catalogue.get(loaded.module.id).symbols);
            for term in &query.terms {
                for range in term.code(symbols) {
                    let found =
                        module.image.instructions(range.clone()).into_iter().flat_map(|it| access::of(module, &it));
                    let shared =
                        found.filter(|access| access.form != Form::Atomic && access.operand.base != Some(Reg::RSP));
                    let room = MAX_ACCESSES.saturating_sub(accesses.len());
                    accesses.extend(shared.take(room).map(|access| (pid, access::sighting(module, access))));
                    focus.code.push((module.id, range));
                }
                if let Term::Name(name) = term {
                    let data = symbols.variable_named(name).into_iter();
                    focus.data.extend(
                        data.map(|range| (pid, loaded.runtime_address(range.start)..loaded.runtime_address(range.end))),
                    );
                    focus.fields.extend(symbols.field_named(name));
                }
            }
        }
        unmatched.extend((size(focus) == before).then(|| query.text.clone()));
    }
    resolved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_not_taken_for_a_log() {
        assert!(!is_log("example.com/app/cache.hits", false, None) && !is_log("counter", false, Some(0o755)));
        assert!(!is_log("/src/conn.c:88", true, None));
        assert!(is_log("./missing.log", false, None) && is_log("races", false, Some(0o644)));
    }
}
