//! Explains a collision with debug information: the variable, its type, the lines, and how each access is written.

use racewatch_engine::Witnessed;
use racewatch_engine::triage::{Code, Declared, Disorder, Side, Story, Written};
use racewatch_model::report::{Event, Frame};
use racewatch_model::{FileAddr, Form};
use racewatch_symbols::{Access, Language, Symbols, Variable};

use super::catalogue::Place;
use super::collision::{Caught, Collision};
use super::locks::Names;
use super::{compiler, source};

pub fn frames_with_source(symbols: &Symbols, at: FileAddr) -> Vec<Frame> {
    let with_source = |frame: Frame| Frame {
        source: frame.file.as_ref().zip(frame.line).and_then(|(file, line)| symbols.source_line(file, line)),
        ..frame
    };
    symbols.frames(at).into_iter().map(with_source).collect()
}

/// The C library's debug information is large, and its lines would not help to fix the program.
pub fn frames(Place { entry, at }: &Place) -> Vec<Frame> {
    if entry.module.is_runtime {
        vec![entry.symbols.symbol_frame(*at)]
    } else {
        frames_with_source(&entry.symbols, *at)
    }
}

fn accessed(side: &Caught) -> Option<Variable> {
    let Place { entry, at } = side.stack.first().filter(|place| !place.entry.module.is_runtime)?;
    let pointer = side.access.operand.base.filter(|_| side.access.form == Form::Bulk);
    entry.symbols.accessed(*at, pointer, side.size)
}

pub fn explain(collision: Collision) -> Witnessed {
    let Collision { key, time, aims, sides: [held, other], region, disorder, flag, storage, size, global } = collision;
    let (shape, last) = region.unzip();
    let global = global.and_then(|Place { entry, at }| entry.symbols.global(at, size));
    let mut accessed: Vec<_> = [&held, &other].iter().filter_map(|side| Some((side.size, accessed(side)?))).collect();
    accessed.sort_by_key(|(size, variable)| (*size, variable.name.clone()));
    let variables: Vec<_> = global.into_iter().chain(accessed.into_iter().map(|(_, variable)| variable)).collect();
    let variable = variables.first().map(|variable| variable.name.clone());

    let caught: Vec<_> = [held, other].into_iter().chain(last).collect();
    let stacks: Vec<_> = caught.iter().map(|side| side.stack.iter().map(frames).collect::<Vec<_>>()).collect();
    let side = |n: usize| {
        let Caught { access, size, ref role, validation, .. } = caught[n];
        let written = written(&caught[n], &stacks[n][0], variable.as_deref());
        Side { access, size, code: role.code, written, validation }
    };
    let mut names = Names::default();
    let event = |(side, stack): (&Caught, &Vec<Vec<Frame>>)| Event {
        thread: side.thread.tid,
        thread_name: Some(side.name.clone()),
        process: Some(side.thread.pid),
        action: side.access.action,
        size: Some(side.size),
        via: side.role.via.clone(),
        object: None,
        holding: side.holding.iter().map(|lock| names.object(lock)).collect(),
        blocked_by: Vec::new(),
        stack: stack.concat(),
    };
    let events: Vec<_> = caught.iter().zip(&stacks).map(event).collect();
    let story = match (shape, disorder) {
        _ if key.is_near_miss => Story::NearMiss,
        (Some(shape), _) => Story::Region { shape, last: side(2) },
        (_, Some(Disorder::FlagBeforeData { .. })) => {
            Story::Order(Disorder::FlagBeforeData { by_atomic: flag.is_some_and(is_atomic_store) })
        }
        (_, disorder) => disorder.map_or(Story::Race, Story::Order),
    };
    Witnessed {
        pid: caught[0].thread.pid,
        first_seen: time,
        aims,
        story,
        sides: [0, 1].map(side),
        span: events.get(2).and_then(|last| span(&events[0].stack, &last.stack)),
        events,
        places: caught
            .iter()
            .zip(&stacks)
            .map(|(side, stack)| place(&side.stack, side.role.program_frame, stack))
            .collect(),
        declared: declared(&variables),
        variable,
        storage,
    }
}

fn is_atomic_store((store, size): (Place, u64)) -> bool {
    let symbols = &store.entry.symbols;
    symbols.accessed(store.at, None, size).is_some_and(|variable| variable.access == Access::Atomic)
        || symbols.frames(store.at).iter().any(|frame| source::is_atomic_operation(frame, symbols.language(store.at)))
}

/// The frames in which two stacks part, or the innermost ones of the program's own if they never do.
fn span(first: &[Frame], last: &[Frame]) -> Option<[Frame; 2]> {
    let own = |stack| <[Frame]>::iter(stack).rev().filter(|frame| !source::is_standard_library(frame));
    let pairs: Vec<_> = own(first).zip(own(last)).collect();
    // An inlined call has a different address for each of its instructions.
    let agree = |a: &Frame, b: &Frame| if a.line.is_some() { a.line == b.line } else { a.address == b.address };
    let shared = pairs.iter().take_while(|(a, b)| (&a.function, &a.module) == (&b.function, &b.module));
    let (a, b) = shared.clone().find(|(a, b)| !agree(a, b)).or(shared.last())?;
    Some([(*a).clone(), (*b).clone()])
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
    let Place { entry, at } = &side.stack[0];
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
        _ => compiler::written(entry, &side.access).unwrap_or(Written::Unknown),
    }
}

/// The innermost frame of the program's own code, from `first` on, and a name for its function.
pub fn place(places: &[Place], first: usize, stack: &[Vec<Frame>]) -> (Frame, String) {
    let own = stack[first..].iter().flatten().find(|frame| !source::is_standard_library(frame));
    let frame = own.unwrap_or(&stack[first][0]).clone();
    let Place { entry, at } = &places[first];
    let unnamed = || {
        let start = entry.module.image.function_at(*at).map_or(*at, |function| function.start);
        format!("{}+{start}", entry.module.path.file_name().unwrap_or_default().display())
    };
    let function = frame.function.clone().unwrap_or_else(unnamed);
    (frame, function)
}
