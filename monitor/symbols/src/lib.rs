//! Turns file addresses into functions, lines, variable names and facts about types.
//!
//! Nothing is read before a question needs it. Every file comes from a target and is trusted in nothing: damage
//! costs answers, which [`Symbols::problems`] accounts for, and never more than bounded time and memory.

mod assignment;
mod debuginfod;
mod dwarf;
mod flow;
mod focus;
mod limits;
mod locate;
mod names;
mod root;
mod source;
mod types;
mod variable;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use racewatch_code::{Image, Symbol, SymbolKind};
use racewatch_model::report::Frame;
use racewatch_model::{BuildId, FileAddr, Reg};

use crate::dwarf::{DebugInfo, Die};
use crate::limits::Fuel;
pub use crate::locate::DebugSearch;
use crate::locate::{Locator, has_dwarf};
pub use crate::names::demangle;
use crate::source::SourceLines;
use crate::types::Types;
pub use crate::variable::{Access, Language, Variable};

/// The names and types of one module. It can be shared between threads.
pub struct Symbols {
    image: Arc<Image>,
    locator: Arc<Locator>,
    debug_image: OnceLock<Option<Arc<Image>>>,
    dwarf: OnceLock<Option<DebugInfo>>,
    source: SourceLines,
}

impl Symbols {
    /// `path` is the module's path as the target sees it.
    pub fn new(image: Arc<Image>, path: &Path, search: DebugSearch) -> Self {
        Self::located(image, Locator::new(path, search))
    }

    /// For symbolising a report later, elsewhere: takes the binary or debug file that has this build ID.
    /// A debug file alone holds no code, so [`accessed`](Self::accessed) then knows nothing.
    pub fn find(build_id: &BuildId, path: &Path, search: DebugSearch) -> Option<Self> {
        let locator = Locator::new(path, search);
        Some(Self::located(Arc::new(locator.module(build_id)?), locator))
    }

    fn located(image: Arc<Image>, locator: Locator) -> Self {
        let (debug_image, dwarf) = (OnceLock::new(), OnceLock::new());
        Self { image, locator: Arc::new(locator), debug_image, dwarf, source: SourceLines::default() }
    }

    pub fn has_debug_info(&self) -> bool {
        self.dwarf().is_some()
    }

    /// One sentence for each thing that has made answers poorer so far.
    pub fn problems(&self) -> Vec<String> {
        self.locator.ledger.problems()
    }

    /// The frames of one instruction, innermost first. There is always one; `source` is left empty.
    pub fn frames(&self, at: FileAddr) -> Vec<Frame> {
        let unit = self.dwarf().and_then(|dwarf| dwarf.unit_at(at.0));
        let function = unit.and_then(|unit| unit.function_at(at.0));
        let row = unit.and_then(|unit| Some((unit, unit.lines().at(at.0)?)));
        let mut place = match row {
            Some((unit, row)) => (unit.file(row.file.into()), Some(row.number).filter(|number| *number != 0)),
            None => self.image.go_line(at).map(|(file, line)| (names::printable(&file), line)).unzip(),
        };
        let frame = |function, (file, line), inlined| Frame { function, file, line, inlined, ..self.bare_frame(at) };
        let mut frames = Vec::new();
        for call in function.iter().flat_map(|function| function.inlined_at(at.0)).rev() {
            frames.push(frame(call.function_name(), std::mem::replace(&mut place, call.call_site()), true));
        }
        let name = function.and_then(|function| function.function_name());
        frames.push(frame(name.or_else(|| self.symbol_frame(at).function), place, false));
        frames
    }

    /// The frame as far as symbols tell, without loading any DWARF.
    pub fn symbol_frame(&self, at: FileAddr) -> Frame {
        Frame { function: self.symbol_at(at).map(|symbol| demangle(symbol.name)), ..self.bare_frame(at) }
    }

    fn bare_frame(&self, address: FileAddr) -> Frame {
        let module = self.locator.path.to_string_lossy().into_owned();
        Frame { module, build_id: self.image.build_id().cloned(), address, ..Frame::default() }
    }

    /// The trimmed text of a line, if the file may be shown and is no newer than the binary.
    pub fn source_line(&self, file: &str, line: u32) -> Option<String> {
        self.source.get(&self.locator.search, &self.locator.path, file, line)
    }

    /// The language of the code at `at`.
    pub fn language(&self, at: FileAddr) -> Language {
        if self.image.is_go_code(at) {
            return Language::Go;
        }
        let unit = self.dwarf().and_then(|dwarf| dwarf.unit_at(at.0));
        // After link-time optimisation, a function's language is that of the unit which it came from.
        let origin = unit.and_then(|unit| unit.function_at(at.0)?.origin()).map(|origin| origin.unit);
        let mut declared = origin.into_iter().chain(unit).map(dwarf::Unit::language);
        let mangled = || Some(names::language(self.symbol_at(at)?.name));
        declared.find(|language| *language != Language::Unknown).or_else(mangled).unwrap_or(Language::Unknown)
    }

    /// The major version of GCC, if it compiled the code at `at`.
    pub fn gcc_version(&self, at: FileAddr) -> Option<u32> {
        self.dwarf()?.unit_at(at.0)?.gcc_version()
    }

    /// The global variable in the `size` bytes at `at`, down to the field.
    pub fn global(&self, at: FileAddr, size: u64) -> Option<Variable> {
        let typed = || {
            let (variable, start, room) = self.variable_at(at)?;
            let (fuel, end) = (Fuel::for_one_question(), start.checked_add(size.clamp(1, room))?);
            let part = Types::new(variable.unit.language(), &fuel).describe(&variable.type_of()?, start..end)?;
            let name = variable.qualified_name()? + &part.path;
            (!fuel.is_spent()).then(|| part.into_variable(&name))
        };
        typed().or_else(|| self.data_symbol(at))
    }

    /// The field that the instruction at `at` touches, named by type as in `conn.refcount`, or as a global is when
    /// the code shows that it is one. With a `pointer`, the bytes are instead those that this register points to just
    /// before the instruction, as for the arguments of a call to `memcpy` or for one side of a `rep movs`.
    pub fn accessed(&self, at: FileAddr, pointer: Option<Reg>, size: u64) -> Option<Variable> {
        flow::accessed(self, at, pointer, size)
    }

    fn debug_image(&self) -> Option<&Arc<Image>> {
        let find = || match has_dwarf(&self.image) {
            true => Some(self.image.clone()),
            false => self.locator.debug_file(&self.image).map(Arc::new),
        };
        self.debug_image.get_or_init(find).as_ref()
    }

    fn dwarf(&self) -> Option<&DebugInfo> {
        let load = || DebugInfo::load(self.debug_image()?.clone(), self.locator.clone(), self.locator.ledger.clone());
        self.dwarf.get_or_init(load).as_ref()
    }

    /// The files that have symbols. A separate debug file has those that were stripped.
    fn images(&self) -> impl Iterator<Item = &Arc<Image>> {
        self.debug_image().filter(|debug| !Arc::ptr_eq(debug, &self.image)).into_iter().chain([&self.image])
    }

    fn symbol_at(&self, at: FileAddr) -> Option<Symbol<'_>> {
        self.images().find_map(|image| image.symbol_at(at))
    }

    /// The variable that may hold `at`, how far into it that is, and how many bytes from there on are stored together.
    fn variable_at(&self, at: FileAddr) -> Option<(Die<'_>, u64, u64)> {
        let start = self.symbol_at(at).map(|symbol| symbol.range.start.0);
        let (variable, piece) = self.dwarf()?.global_at(at.0, start)?;
        let inside = at.0.checked_sub(piece.address()?)?;
        let room = piece.size.unwrap_or(u64::MAX).checked_sub(inside).filter(|room| *room != 0)?;
        Some((variable, piece.offset.checked_add(inside)?, room))
    }

    fn data_symbol(&self, at: FileAddr) -> Option<Variable> {
        let symbol = self.symbol_at(at).filter(|symbol| symbol.kind == SymbolKind::Data)?;
        let name = match at.0.checked_sub(symbol.range.start.0)? {
            0 => demangle(symbol.name),
            offset => format!("{}+{offset:#x}", demangle(symbol.name)),
        };
        Some(Variable { name, access: Access::Unknown, bit_field: false, scalars: 1, synchronisation: false })
    }
}
