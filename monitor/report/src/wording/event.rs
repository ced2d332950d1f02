//! One event in words: who did what, to which object, and with which locks held.

use racewatch_model::report::{Action, Event, Finding, Object, ObjectKind, Stuck};

use super::words::{counted, printable};

/// Names the threads of one finding.
#[derive(Clone, Copy)]
pub struct Names {
    several_processes: bool,
}

impl Names {
    pub fn new(finding: &Finding) -> Self {
        let processes: Vec<_> = finding.events.iter().chain(&finding.related).filter_map(|each| each.process).collect();
        Self { several_processes: processes.windows(2).any(|pair| pair[0] != pair[1]) }
    }

    /// `thread 4711 "till"`
    pub fn thread(self, event: &Event) -> String {
        words([
            Some(format!("thread {}", event.thread)),
            event.thread_name.as_deref().map(|name| format!("\"{}\"", printable(name))),
            event.process.filter(|_| self.several_processes).map(|process| format!("of process {process}")),
        ])
    }

    /// `write of 8 bytes by thread 4711 "till", holding mutex stock.lock`
    pub fn sentence(self, event: &Event) -> String {
        let holding = objects(&event.holding).map(|locks| format!(", holding {locks}"));
        format!("{} by {}{}", deed(event), self.thread(event), holding.unwrap_or_default())
    }

    pub fn stuck(self, group: &Stuck) -> String {
        let threads = counted(group.threads, "more thread is stuck:", "more threads are stuck, as in this");
        format!("{threads} {}", self.sentence(&group.wait))
    }
}

/// `read of 1 byte via memcpy`, `wait for condition flushed`
pub fn deed(event: &Event) -> String {
    let (action, preposition) = match event.action {
        Action::Read => ("read", "of"),
        Action::Write => ("write", "of"),
        Action::Acquire => ("acquisition", "of"),
        Action::Wait => ("wait", "for"),
    };
    let subject = event.object.as_ref().map(object).or(event.size.map(|size| counted(size, "byte", "bytes")));
    words([
        Some(action.to_owned()),
        subject.map(|subject| format!("{preposition} {subject}")),
        event.via.as_deref().map(|function| format!("via {}", printable(function))),
    ])
}

/// The noun that goes before a name, and the mode that goes after it.
pub fn object_kind(kind: ObjectKind) -> (&'static str, &'static str) {
    match kind {
        ObjectKind::Mutex => ("mutex", ""),
        ObjectKind::ReadLock => ("rwlock", " (to read)"),
        ObjectKind::WriteLock => ("rwlock", " (to write)"),
        ObjectKind::Condition => ("condition", ""),
        ObjectKind::Thread => ("thread", ""),
    }
}

pub fn object(object: &Object) -> String {
    let name = printable(&object.name);
    let (noun, mode) = object_kind(object.kind);
    // What has no symbol may be named by its kind already: `thread 4712`, `mutex 2`, `a lock`.
    if name.starts_with("a ") || name.split(' ').take(2).any(|word| word == noun) && name != noun {
        name + mode
    } else {
        format!("{noun} {name}{mode}")
    }
}

/// None for no objects: that no lock is known does not mean that none was held.
pub fn objects<'a>(objects: impl IntoIterator<Item = &'a Object>) -> Option<String> {
    objects.into_iter().map(object).reduce(|list, next| format!("{list} and {next}"))
}

fn words(words: [Option<String>; 3]) -> String {
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}
