//! Explains collisions with debug information. That can take long, so it has a thread of its own, at low priority.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use racewatch_engine::Witnessed;
use racewatch_engine::triage::{Code, Declared, Side, Written};
use racewatch_model::report::{Event, Frame};
use racewatch_model::{FileAddr, Form};
use racewatch_probe::scheduling;
use racewatch_symbols::{Access, Language, Symbols, Variable};

use super::Signals;
use super::catalogue::Entry;
use super::collision::{Caught, Collision, Key};
use super::source;

pub struct Explainer {
    questions: Sender<Collision>,
    answers: Receiver<(Key, Witnessed, Duration)>,
    pub pending: usize,
    pub cpu: Duration,
}

impl Explainer {
    /// `signals` is rung at each answer.
    pub fn start(signals: Signals) -> std::io::Result<Self> {
        let (questions, asked) = mpsc::channel::<Collision>();
        let (answer, answers) = mpsc::channel();
        std::thread::Builder::new().name("explain".into()).spawn(move || {
            scheduling::run_in_background();
            for collision in asked {
                let _ = answer.send((collision.key, explain(collision), scheduling::thread_cpu_time()));
                signals.ring();
            }
        })?;
        Ok(Self { questions, answers, pending: 0, cpu: Duration::ZERO })
    }

    pub fn explain(&mut self, collision: Collision) {
        self.pending += usize::from(self.questions.send(collision).is_ok());
    }

    pub fn answer(&mut self, patience: Duration) -> Option<(Key, Witnessed)> {
        self.pending.checked_sub(1)?;
        let (key, witnessed, cpu) = self.answers.recv_timeout(patience).ok()?;
        (self.pending, self.cpu) = (self.pending - 1, cpu);
        Some((key, witnessed))
    }
}

pub fn frames_with_source(symbols: &Symbols, at: FileAddr) -> Vec<Frame> {
    let with_source = |frame: Frame| Frame {
        source: frame.file.as_ref().zip(frame.line).and_then(|(file, line)| symbols.source_line(file, line)),
        ..frame
    };
    symbols.frames(at).into_iter().map(with_source).collect()
}

/// The C library's debug information is large, and its lines would not help to fix the program.
fn frames((entry, at): &(Arc<Entry>, FileAddr)) -> Vec<Frame> {
    if entry.module.is_runtime {
        vec![entry.symbols.symbol_frame(*at)]
    } else {
        frames_with_source(&entry.symbols, *at)
    }
}

fn accessed(side: &Caught) -> Option<Variable> {
    let (entry, at) = side.stack.first().filter(|(entry, _)| !entry.module.is_runtime)?;
    let pointer = side.access.operand.base.filter(|_| side.access.form == Form::Bulk);
    entry.symbols.accessed(*at, pointer, side.size)
}

fn explain(collision: Collision) -> Witnessed {
    let Collision { time, sides, storage, size, global, .. } = collision;
    let global = global.and_then(|(entry, at)| entry.symbols.global(at, size));
    let mut accessed: Vec<_> = sides.iter().filter_map(|side| Some((side.size, accessed(side)?))).collect();
    accessed.sort_by_key(|(size, variable)| (*size, variable.name.clone()));
    let variables: Vec<_> = global.into_iter().chain(accessed.into_iter().map(|(_, variable)| variable)).collect();
    let variable = variables.first().map(|variable| variable.name.clone());

    let stacks = sides.each_ref().map(|side| side.stack.iter().map(frames).collect::<Vec<_>>());
    let side = |n: usize| {
        let Caught { access, size, ref role, validation, .. } = sides[n];
        Side {
            access,
            size,
            code: role.code,
            written: written(&sides[n], &stacks[n][0], variable.as_deref()),
            validation,
        }
    };
    let event = |n: usize| Event {
        thread: sides[n].thread.tid,
        thread_name: Some(sides[n].name.clone()),
        process: Some(sides[n].thread.pid),
        action: sides[n].access.action,
        size: Some(sides[n].size),
        via: sides[n].role.via.clone(),
        object: None,
        holding: Vec::new(),
        blocked_by: Vec::new(),
        stack: stacks[n].concat(),
    };
    Witnessed {
        pid: sides[0].thread.pid,
        first_seen: time,
        sides: [0, 1].map(side),
        events: [0, 1].map(event),
        places: [0, 1].map(|n| place(&sides[n], &stacks[n])),
        declared: declared(&variables),
        variable,
        storage,
    }
}

fn declared(variables: &[Variable]) -> Declared {
    let any = |test: fn(&Variable) -> bool| variables.iter().any(test);
    match () {
        _ if any(|it| it.synchronisation || it.access == Access::Atomic) => Declared::Synchronisation,
        _ if any(|it| it.access == Access::Volatile) => Declared::Volatile,
        _ if any(|it| it.access == Access::Plain) => {
            Declared::Plain { bit_field: any(|it| it.bit_field), several: any(|it| it.scalars > 1) }
        }
        _ => Declared::Unknown,
    }
}

/// `frames` are those of the accessing instruction.
fn written(side: &Caught, frames: &[Frame], variable: Option<&str>) -> Written {
    let (entry, at) = &side.stack[0];
    if side.role.code != Code::Program {
        return if entry.module.image.is_go_code(*at) && side.role.code != Code::Runtime {
            Written::InGo
        } else {
            Written::Unknown
        };
    }
    let line_before = || {
        frames[0].file.as_ref().zip(frames[0].line).and_then(|(file, line)| entry.symbols.source_line(file, line - 1))
    };
    let is_direct =
        |(line, name): (&str, &str)| source::accesses_directly(line, line_before().as_deref().unwrap_or(""), name);
    match entry.symbols.language(*at) {
        language if frames.iter().any(|frame| source::is_atomic_operation(frame, language)) => Written::AsAtomic,
        Language::Go => Written::InGo,
        Language::Rust if entry.symbols.has_debug_info() => Written::InRust,
        Language::Cpp if source::is_standard_container(&frames[0]) => Written::InStandardLibrary,
        _ if frames[0].source.as_deref().zip(variable).is_some_and(is_direct) => Written::AsPlain,
        _ => Written::Unknown,
    }
}

fn place(side: &Caught, stack: &[Vec<Frame>]) -> (Frame, String) {
    let first = side.role.program_frame;
    let own = stack[first..].iter().flatten().find(|frame| !source::is_standard_library(frame));
    let frame = own.unwrap_or(&stack[first][0]).clone();
    let (entry, at) = &side.stack[first];
    let unnamed = || {
        let start = entry.module.image.function_at(*at).map_or(*at, |function| function.start);
        format!("{}+{start}", entry.module.path.file_name().unwrap_or_default().display())
    };
    let function = frame.function.clone().unwrap_or_else(unnamed);
    (frame, function)
}
