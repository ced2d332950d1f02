//! Suppression files in ThreadSanitizer's syntax: one `type:pattern` a line.
//!
//! | type | hides |
//! |---|---|
//! | `race` | a memory bug, by any frame's function, file or module, or by a global's name or module |
//! | `race_top` | a memory bug, by the innermost frame of either access |
//! | `called_from_lib` | a memory bug, by the module that called `memcpy` or its kin to make an access |
//! | `deadlock`, `mutex` | a deadlock, lock-order inversion or lost wake-up, by any frame or by a lock's name |
//! | `thread`, `signal` | nothing: racewatch makes no such reports, but one file can serve both tools |

use racewatch_model::report::{Event, Finding, Frame, Kind, Storage};

use crate::text::printable;

const TYPES: &str = "race, race_top, deadlock, called_from_lib, mutex, thread or signal";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("line {line}: `{text}` has no type; write `race:{text}`, or start a comment with `#`")]
    NoType { line: usize, text: String },
    #[error("line {line}: `{name}` is not a suppression type; start the line with one of {TYPES}, then a colon")]
    UnknownType { line: usize, name: String },
    #[error("line {line}: `{name}:` has no pattern; name a function, file, module or global, or write `*` for all")]
    NoPattern { line: usize, name: String },
}

/// The default suppresses nothing.
#[derive(Clone, Debug, Default)]
pub struct Suppressions {
    rules: Vec<(Scope, Pattern)>,
}

impl Suppressions {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let mut rules = Vec::new();
        for (line, text) in (1..).zip(crate::lines(text).map(str::trim)) {
            if text.is_empty() || text.starts_with('#') {
                continue;
            }
            let (name, pattern) = text.split_once(':').ok_or_else(|| Error::NoType { line, text: printable(text) })?;
            let scope = match name {
                "race" => Scope::Race,
                "race_top" => Scope::RaceTop,
                "called_from_lib" => Scope::CalledFromLib,
                "deadlock" | "mutex" => Scope::Lock,
                "thread" | "signal" => continue,
                _ => return Err(Error::UnknownType { line, name: printable(name) }),
            };
            // ThreadSanitizer lets an empty pattern match everything, which would hide every bug by accident.
            if pattern.is_empty() {
                return Err(Error::NoPattern { line, name: name.to_owned() });
            }
            rules.push((scope, Pattern::new(pattern.trim_start())));
        }
        Ok(Self { rules })
    }

    pub fn matches(&self, finding: &Finding) -> bool {
        self.rules.iter().any(|(scope, pattern)| scope.names(finding).into_iter().any(|name| pattern.matches(name)))
    }
}

#[derive(Clone, Copy, Debug)]
enum Scope {
    Race,
    RaceTop,
    CalledFromLib,
    Lock,
}

impl Scope {
    /// The names in a finding that a rule of this type is tried on.
    fn names(self, finding: &Finding) -> Vec<&str> {
        let memory_bug = matches!(finding.kind, Kind::DataRace | Kind::AtomicityViolation | Kind::OrderViolation);
        let events = finding.events.iter();
        match self {
            Self::Race if memory_bug => {
                events.flat_map(|event| stack_names(event, usize::MAX)).chain(global_names(finding)).collect()
            }
            Self::RaceTop if memory_bug => events.flat_map(|event| stack_names(event, 1)).collect(),
            Self::CalledFromLib if memory_bug => events
                .filter(|event| event.via.is_some())
                .filter_map(|event| event.stack.first())
                .map(|frame| frame.module.as_str())
                .collect(),
            Self::Lock if !memory_bug => events
                .flat_map(|event| {
                    stack_names(event, usize::MAX).chain(event.object.as_ref().map(|object| object.name.as_str()))
                })
                .collect(),
            _ => Vec::new(),
        }
    }
}

/// ThreadSanitizer shows `via` as a frame of its own, so it counts as one here.
fn stack_names(event: &Event, depth: usize) -> impl Iterator<Item = &str> {
    event.via.as_deref().into_iter().chain(event.stack.iter().take(depth).flat_map(frame_names))
}

fn frame_names(frame: &Frame) -> impl Iterator<Item = &str> {
    [frame.function.as_deref(), frame.file.as_deref(), Some(frame.module.as_str())].into_iter().flatten()
}

/// ThreadSanitizer knows `stats.hits[2]` as `stats`, so each enclosing object is a name too.
fn global_names(finding: &Finding) -> Vec<&str> {
    let Some(Storage::Global { module, .. }) = &finding.storage else { return Vec::new() };
    let variable = finding.variable.as_deref().unwrap_or_default();
    let enclosing = variable.match_indices(['.', '[', '+']).map(|(end, _)| &variable[..end]);
    enclosing.chain([variable, module.as_str()]).collect()
}

/// A case-sensitive substring in which `*` is any text, a leading `^` the start and a trailing `$` the end.
#[derive(Clone, Debug)]
struct Pattern {
    /// The same pattern as a glob on the whole name.
    glob: String,
}

impl Pattern {
    fn new(text: &str) -> Self {
        let (before, text) = text.strip_prefix('^').map_or(("*", text), |rest| ("", rest));
        let (text, after) = text.strip_suffix('$').map_or((text, "*"), |rest| (rest, ""));
        Self { glob: [before, text, after].concat() }
    }

    fn matches(&self, name: &str) -> bool {
        if name.is_empty() {
            return false;
        }
        let mut pieces = self.glob.split('*');
        let Some(rest) = pieces.next().and_then(|first| name.strip_prefix(first)) else { return false };
        let Some(last) = pieces.next_back() else { return rest.is_empty() };
        let rest = pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1));
        rest.is_some_and(|rest| rest.ends_with(last))
    }
}
