//! The command's code: which instructions get a breakpoint, what each does, and the ways by which threads come there.

pub mod displace;
mod points;
mod sites;
pub mod update;

use std::io;
use std::rc::Rc;
use std::time::Duration;

use iced_x86::{Instruction, Mnemonic};
use racewatch_engine::locks::{Cause, Told};
use racewatch_engine::triage::Declared;
use racewatch_lookahead::{Module, Space};
use racewatch_model::report::Frame;
use racewatch_model::{FileAddr, ModuleId, Site};
use racewatch_probe::Process;
use racewatch_symbols::{Symbols, Variable};
use rustc_hash::FxHashMap;

pub use self::points::{PointId, Points};
pub use self::sites::{Decoded, Op, in_spawner};
use crate::Hang;

/// Parts of the names of the library functions that start threads, pass messages and print.
const MACHINERY: [&str; 19] = [
    "test::",
    "thread",
    "mpsc",
    "mpmc",
    "io::",
    "stream",
    "locale",
    "Once",
    "Arc<",
    "Barrier",
    "Scope",
    "future",
    "_Sp_",
    "WaitGroup",
    "sync.(*Pool)",
    "time.",
    "fmt.",
    "os.",
    "testing.",
];

/// The ELF files that the command maps. They stay open from run to run.
pub trait Catalogue {
    /// Reads the process's memory map, and opens what is new in it.
    fn space_of(&mut self, process: &Process) -> io::Result<Space>;
    fn module(&self, id: ModuleId) -> &Module;
    fn symbols(&self, id: ModuleId) -> &Symbols;
    /// The frames of one instruction, innermost first.
    fn frames(&self, site: Site) -> Vec<Frame>;
    /// Whether the frame is the program's, and not its language's library.
    fn is_own(&self, frame: &Frame) -> bool;
    /// Whether the instruction is inlined from an atomic operation.
    fn is_atomic(&self, site: Site) -> bool;
    fn declared(&self, variables: &[Variable]) -> Declared;
    /// Gives the locks and stacks of a hang their names.
    fn tell(&self, cause: Cause, time: Duration, hang: &Hang) -> Told;
    /// One sentence for each file that could not be read.
    fn problems(&self) -> Vec<String>;
}

pub struct Code {
    pub catalogue: Box<dyn Catalogue>,
    pub points: Points,
    /// If not empty, only modules with one of these in their paths are perturbed.
    only: Vec<String>,
    tables: FxHashMap<ModuleId, Rc<[FileAddr]>>,
    decoded: FxHashMap<Site, Rc<Decoded>>,
}

impl Code {
    pub fn new(catalogue: Box<dyn Catalogue>, only: Vec<String>) -> Self {
        Self { catalogue, only, points: Points::default(), tables: FxHashMap::default(), decoded: FxHashMap::default() }
    }

    pub(crate) fn is_chosen(&self, module: &Module) -> bool {
        let path = module.path.to_string_lossy();
        !module.is_runtime && (self.only.is_empty() || self.only.iter().any(|part| path.contains(part)))
    }

    /// The sites of a module, in address order.
    pub(crate) fn sites(&mut self, id: ModuleId) -> Rc<[FileAddr]> {
        let module = self.catalogue.module(id);
        self.tables.entry(id).or_insert_with(|| sites::of_module(module).into()).clone()
    }

    pub(crate) fn decoded(&mut self, site: Site) -> Rc<Decoded> {
        let module = self.catalogue.module(site.module);
        self.decoded.entry(site).or_insert_with(|| Rc::new(Decoded::at(module, site.address))).clone()
    }

    /// The instruction that starts at `site`, or the call that ends there, if a thread can be delayed before it.
    pub(crate) fn site_at(&mut self, site: Site) -> Option<Site> {
        let image = &self.catalogue.module(site.module).image;
        let is_there = |it: &Instruction| (it.ip()..it.next_ip()).contains(&site.address.0);
        let instruction = image.instructions(image.function_at(site.address)?).into_iter().find(is_there)?;
        displace::can_move(&instruction).then_some(Site { address: FileAddr(instruction.ip()), ..site })
    }

    /// The calls of the function around `site`, each as a stack has it.
    pub(crate) fn calls_around(&self, site: Site) -> Vec<FileAddr> {
        let image = &self.catalogue.module(site.module).image;
        let code = image.instructions(image.function_at(site.address).unwrap_or_default());
        code.iter().filter(|it| it.mnemonic() == Mnemonic::Call).map(|call| FileAddr(call.next_ip() - 1)).collect()
    }

    /// The places where the dynamic loader announces a change, and where the process ends.
    pub(crate) fn landmarks(&self, id: ModuleId) -> Vec<FileAddr> {
        sites::landmarks(self.catalogue.module(id))
    }

    pub(crate) fn stack(&self, sites: impl IntoIterator<Item = Site>) -> Vec<Frame> {
        sites.into_iter().flat_map(|site| self.catalogue.frames(site)).collect()
    }

    pub(crate) fn stack_of(&self, point: PointId) -> Vec<Frame> {
        self.stack(self.points[point].stack.iter().copied())
    }

    /// The innermost frame of the program's own code, or else the innermost.
    pub(crate) fn own_frame(&self, stack: &[Frame]) -> Frame {
        stack.get(self.own_position(stack).unwrap_or(0)).cloned().unwrap_or_default()
    }

    /// Where there are source lines, a frame that has none is a thunk of the compiler's.
    fn own_position(&self, stack: &[Frame]) -> Option<usize> {
        let has_lines = |frame: &Frame| stack.iter().any(|other| other.module == frame.module && other.line.is_some());
        stack.iter().position(|frame| self.catalogue.is_own(frame) && (frame.line.is_some() || !has_lines(frame)))
    }

    /// Whether the point lies in a standard library's own machinery for threads, channels and output, which is
    /// seldom at fault.
    pub(crate) fn is_plumbing(&self, point: PointId) -> bool {
        *self.points[point].is_plumbing.get_or_init(|| {
            let stack = self.stack_of(point);
            let Some(own) = self.own_position(&stack) else { return true };
            let called = stack[..own].last().and_then(|frame| frame.function.as_deref()).unwrap_or_default();
            // Template and function arguments can name anything.
            let is_go = self.points[point].decoded.is_go;
            let name = called
                .trim_start_matches('<')
                .split_inclusive(|it| !is_go && "<(".contains(it))
                .next()
                .unwrap_or_default();
            MACHINERY.iter().any(|word| name.contains(word))
        })
    }
}
