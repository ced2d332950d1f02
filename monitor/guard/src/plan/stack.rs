//! Finds a report's frames in the target's code, and checks that they are what the report says.

use std::rc::Rc;

use iced_x86::Mnemonic;
use racewatch_model::report::{Action, Event, Frame, file_name, is_same_module};
use racewatch_model::{BuildId, FileAddr};

use super::access;
use crate::Refusal;
use crate::code::{Function, Module, Node};

/// The C and C++ runtimes run before threads have their storage, and inside their own locks. They are guarded from
/// their callers.
const RUNTIMES: [&str; 10] =
    ["libc.", "libc-", "libpthread", "libm.", "ld-", "libstdc++", "libc++", "libgcc_s", "libatomic", "[vdso]"];
const MAX_FRAMES: usize = 64;

/// One frame of a stack.
#[derive(Clone)]
pub struct Point {
    pub function: Rc<Function>,
    pub node: Node,
    /// The report's words for it.
    pub frame: Frame,
}

impl Point {
    pub fn shares_function(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.function, &other.function)
    }

    pub fn is(&self, other: &Self) -> bool {
        self.shares_function(other) && self.node == other.node
    }

    pub fn is_in_loop(&self) -> bool {
        self.function.after(self.node, |_| false).any(|node| node == self.node)
    }

    /// Another instruction of the same function, of which the report says nothing.
    pub fn moved_to(&self, node: Node) -> Self {
        let frame = Frame { address: self.function.address(node), line: None, source: None, ..self.frame.clone() };
        Self { function: self.function.clone(), node, frame }
    }
}

/// The target's modules, and the functions that have been read from them.
pub struct Program {
    modules: Vec<Rc<Module>>,
    functions: Vec<Rc<Function>>,
}

fn is_runtime(frame: &Frame) -> bool {
    RUNTIMES.iter().any(|name| file_name(&frame.module).starts_with(name))
}

/// The first frame that is the program's own.
pub fn own_frame(event: &Event) -> Option<&Frame> {
    event.stack.iter().find(|frame| !is_runtime(frame))
}

impl Program {
    pub fn new(modules: Vec<Rc<Module>>) -> Self {
        Self { modules, functions: Vec::new() }
    }

    pub fn module(&self, frame: &Frame) -> Result<Rc<Module>, Refusal> {
        let is_named = |module: &&Rc<Module>| file_name(&module.path) == file_name(&frame.module);
        let is_build = |module: &&Rc<Module>| {
            is_same_module((module.image.build_id(), &module.path), (frame.build_id.as_ref(), &frame.module))
        };
        if let Some(module) = self.modules.iter().find(is_build) {
            return Ok(module.clone());
        }
        let other = self.modules.iter().find(is_named).ok_or_else(|| Refusal::NotLoaded(frame.module.clone()))?;
        let text = |id: Option<&BuildId>| id.map_or("none".into(), |id| id.0.clone());
        let (running, reported) = (text(other.image.build_id()), text(frame.build_id.as_ref()));
        Err(Refusal::OtherBuild { module: other.path.clone(), running, reported })
    }

    fn function(&mut self, module: &Rc<Module>, at: FileAddr) -> Result<Rc<Function>, Refusal> {
        if let Some(known) = self.functions.iter().find(|it| Rc::ptr_eq(&it.module, module) && it.contains(at)) {
            return Ok(known.clone());
        }
        if module.image.is_go() {
            return Err(Refusal::Unsupported("Go's runtime moves stacks and stops threads in code that it must know"));
        }
        if !module.image.code_ranges().iter().any(|range| range.contains(&at)) {
            return Err(Refusal::Damaged(format!("{at} is not in the code of {}", module.path)));
        }
        let function = Rc::new(Function::containing(module, at)?);
        if self
            .functions
            .iter()
            .any(|it| Rc::ptr_eq(&it.module, module) && it.parts.iter().any(|part| function.contains(part.start)))
        {
            return Err(Refusal::Unpatchable { at, why: "two functions share it" });
        }
        self.functions.push(function.clone());
        Ok(function)
    }

    /// `frames` share one address.
    fn point(&mut self, frames: &[Frame]) -> Result<Point, Refusal> {
        let is_library = |file: &String| file.starts_with("/usr/include/") || file.starts_with("/rustc/");
        let frame = frames.iter().find(|frame| !frame.file.as_ref().is_some_and(is_library)).unwrap_or(&frames[0]);
        let function = self.function(&self.module(frame)?, frame.address)?;
        let node = function.node_around(frame.address).unwrap_or(function.entry);
        Ok(Point { function, node, frame: frame.clone() })
    }

    /// The program's own frames, innermost first, as far out as they can be followed. There is at least one.
    pub fn stack(&mut self, event: &Event) -> Result<Vec<Point>, Refusal> {
        if event.stack.is_empty() {
            return Err(Refusal::Damaged("an event has no stack".into()));
        }
        let frames = event.stack.split_inclusive(|frame| !frame.inlined).enumerate();
        let own = frames.skip_while(|(_, it)| is_runtime(&it[0])).take_while(|(_, it)| !is_runtime(&it[0]));
        let mut stack = Vec::new();
        for (depth, frames) in own.take(MAX_FRAMES) {
            let point = match self.point(frames) {
                Err(refusal) if stack.is_empty() || matches!(refusal, Refusal::Damaged(_)) => return Err(refusal),
                Err(_) => break,
                Ok(point) => point,
            };
            check(&point, (depth == 0).then_some(event.action))?;
            stack.push(point);
        }
        if stack.is_empty() {
            return Err(Refusal::Unsupported("the stack shows only the C or C++ runtime, which is never patched"));
        }
        Ok(stack)
    }
}

/// `action` is what the innermost frame does. The others call.
fn check(point: &Point, action: Option<Action>) -> Result<(), Refusal> {
    let (instruction, at) = (&point.function.code[point.node], point.frame.address);
    let is_exact = instruction.ip() == at.0 && instruction.mnemonic() != Mnemonic::Lea;
    let (fits, what) = match action {
        _ if point.function.is_call(point.node) => return Ok(()),
        None => (false, "call"),
        Some(Action::Read) => (is_exact && access::touch(instruction).reads, "load"),
        Some(Action::Write) => (is_exact && access::touch(instruction).writes, "store"),
        Some(_) => return Ok(()),
    };
    fits.then_some(()).ok_or_else(|| Refusal::Damaged(format!("there is no {what} at {at}")))
}

/// The levels in each stack of the innermost call that both were in.
pub fn common_frame(first: &[Point], last: &[Point], are_callers_sure: bool) -> Option<(usize, usize)> {
    let mut levels = (0..first.len()).flat_map(|one| (0..last.len()).map(move |other| (one, other)));
    levels.find(|&(one, other)| {
        let (from, to) = (&first[one], &last[other]);
        let has_same_callers = || first[one + 1..].iter().zip(&last[other + 1..]).all(|(a, b)| a.is(b));
        // The callers of an acquisition that was inferred, not seen, are a guess.
        let leads_there =
            || !are_callers_sure && from.node != to.node && from.function.between(from.node, to.node).is_some();
        from.shares_function(to) && (has_same_callers() || leads_there())
    })
}
