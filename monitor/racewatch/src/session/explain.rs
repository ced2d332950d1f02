//! Explains a collision with debug information: the variable, its type, the lines, and how each access is written.

use racewatch_engine::triage::{Code, Declared, Disorder, Side, Story, Written};
use racewatch_engine::{Clues, Surroundings, Witnessed};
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

/// What the bytes are, by their address and by each side's instruction, the best name first.
pub fn variables<'a>(
    global: Option<Variable>,
    sides: impl Iterator<Item = (&'a Symbols, racewatch_model::Access, u64)>,
) -> Vec<Variable> {
    let accessed = sides.filter_map(|(symbols, access, size)| {
        let pointer = access.operand.base.filter(|_| access.form == Form::Bulk);
        Some((size, symbols.accessed(access.site.address, pointer, size)?))
    });
    let mut accessed: Vec<_> = accessed.collect();
    accessed.sort_by_key(|(size, variable)| (*size, variable.name.clone()));
    global.into_iter().chain(accessed.into_iter().map(|(_, variable)| variable)).collect()
}

pub fn explain(collision: Collision) -> Witnessed {
    let Collision { key, time, aims, sides: [held, other], region, disorder, flag, storage, size, global, .. } =
        collision;
    let (shape, last) = region.unzip();
    let global = global.and_then(|Place { entry, at }| entry.symbols.global(at, size));
    let own = [&held, &other].into_iter().filter(|side| !side.stack[0].entry.module.is_runtime);
    let is_stripped = own.clone().any(|side| !side.stack[0].entry.symbols.has_debug_info());
    let variables = variables(global, own.map(|side| (&side.stack[0].entry.symbols, side.access, side.size)));
    let variable = variables.first().map(|variable| variable.name.clone());

    let caught: Vec<_> = [held, other].into_iter().chain(last).collect();
    let stacks: Vec<_> = caught.iter().map(|side| side.stack.iter().map(frames).collect::<Vec<_>>()).collect();
    let around = |side: &Caught| compiler::surroundings(&side.stack[0].entry.module, side.stack[0].at);
    let surroundings: Vec<_> = caught.iter().map(around).collect();
    let side = |n: usize| {
        let Caught { access, size, ref role, validation, .. } = caught[n];
        let Place { entry, at } = &caught[n].stack[0];
        let written = match role.code {
            Code::Program => written(&entry.symbols, &access, &surroundings[n], &stacks[n][0], variable.as_deref()),
            Code::Copy | Code::Scan | Code::Unsafe if entry.module.image.is_go_code(*at) => Written::InGo,
            _ => Written::Unknown,
        };
        let is_runtime = shape.is_some() && source::is_in_channel(stacks[n].iter().flatten());
        Side { access, size, code: if is_runtime { Code::Runtime } else { role.code }, written, validation }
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
            let by_atomic =
                flag.as_ref().is_some_and(|(store, size)| is_atomic_store(&store.entry.symbols, store.at, *size));
            Story::Order(Disorder::FlagBeforeData { by_atomic })
        }
        (_, disorder) => disorder.map_or(Story::Race, Story::Order),
    };
    let flag = flag.map(|(store, size)| (store.entry.symbols.symbol_frame(store.at), size));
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
        clues: is_stripped.then_some(Clues { size, surroundings, flag }),
    }
}

pub fn is_atomic_store(symbols: &Symbols, at: FileAddr, size: u64) -> bool {
    symbols.accessed(at, None, size).is_some_and(|variable| variable.access == Access::Atomic)
        || is_inlined_atomic(symbols, at)
}

pub fn is_inlined_atomic(symbols: &Symbols, at: FileAddr) -> bool {
    let language = symbols.language(at);
    symbols.frames(at).iter().any(|frame| source::is_atomic_operation(frame, language))
}

/// The frames in which two stacks part, or the innermost ones of the program's own if they never do.
pub fn span(first: &[Frame], last: &[Frame]) -> Option<[Frame; 2]> {
    let own = |stack| <[Frame]>::iter(stack).rev().filter(|frame| !source::is_standard_library(frame));
    let pairs: Vec<_> = own(first).zip(own(last)).collect();
    // An inlined call has a different address for each of its instructions.
    let agree = |a: &Frame, b: &Frame| if a.line.is_some() { a.line == b.line } else { a.address == b.address };
    let shared = pairs.iter().take_while(|(a, b)| (&a.function, &a.module) == (&b.function, &b.module));
    let (a, b) = shared.clone().find(|(a, b)| !agree(a, b)).or(shared.last())?;
    Some([(*a).clone(), (*b).clone()])
}

pub fn declared(variables: &[Variable]) -> Declared {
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

/// For an access of the program's own. `frames` are those of its instruction.
pub fn written(
    symbols: &Symbols,
    access: &racewatch_model::Access,
    surroundings: &Surroundings,
    frames: &[Frame],
    variable: Option<&str>,
) -> Written {
    let line_before =
        || frames[0].file.as_ref().zip(frames[0].line).and_then(|(file, line)| symbols.source_line(file, line - 1));
    let is_direct =
        |(line, name): (&str, &str)| source::accesses_directly(line, line_before().as_deref().unwrap_or(""), name);
    match symbols.language(access.site.address) {
        language if frames.iter().any(|frame| source::is_atomic_operation(frame, language)) => Written::AsAtomic,
        Language::Go => Written::InGo,
        Language::Rust if symbols.has_debug_info() => Written::InRust,
        Language::Cpp if source::is_smart_pointer(frames) => Written::InSmartPointer,
        Language::Cpp if source::is_standard_container(&frames[0]) => Written::InStandardLibrary,
        _ if frames[0].source.as_deref().zip(variable).is_some_and(is_direct) => Written::AsPlain,
        _ => compiler::written(symbols, access, surroundings, variable).unwrap_or(Written::Unknown),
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
