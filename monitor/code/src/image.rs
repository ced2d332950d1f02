//! One ELF file, and the order in which its tables are asked.

use std::fmt;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use object::elf::{ELF_NOTE_GNU, ELF_NOTE_GO, NT_GNU_BUILD_ID, NT_GO_BUILD_ID, SHT_DYNSYM, SHT_SYMTAB};
use racewatch_model::{Addr, BuildId, FileAddr, Reg, Registers};

use crate::cfi::FrameTable;
use crate::elf::{Elf, Error, any_contains};
use crate::go::{GoFunction, GoTable};
use crate::linkage::{Slot, Slots};
use crate::source::Source;
use crate::symbols::{Symbol, SymbolKind, SymbolTable};
use crate::unwind::{Formula, Step, StepCache};

/// Unwind tables with fewer functions than this, or with more code than this to each, cover only the C runtime.
const FEW_FUNCTIONS: usize = 32;
const SPARSE_BYTES_PER_FUNCTION: u64 = 2048;
/// Build IDs are stored and sent, and a target chooses its own.
const MAX_BUILD_ID_BYTES: usize = 120;

/// An x86-64 ELF file. Opening reads only its headers.
pub struct Image {
    elf: Elf,
    code: Vec<Range<FileAddr>>,
    data: Vec<Range<FileAddr>>,
    stubs: Vec<Range<FileAddr>>,
    build_id: OnceLock<Option<BuildId>>,
    soname: OnceLock<Option<String>>,
    is_go: OnceLock<bool>,
    go: OnceLock<Option<GoTable>>,
    eh_frame: OnceLock<Option<FrameTable>>,
    debug_frame: OnceLock<Option<FrameTable>>,
    symtab: OnceLock<SymbolTable>,
    dynsym: OnceLock<SymbolTable>,
    slots: OnceLock<Slots>,
    function_starts: OnceLock<Vec<FileAddr>>,
    steps: StepCache,
}

impl fmt::Debug for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Image").field("build_id", &self.build_id()).finish_non_exhaustive()
    }
}

/// Opening, identity and layout.
impl Image {
    /// Opens a program, a library, or a file of debug information.
    pub fn open(file: File) -> Result<Self, Error> {
        let len = file.metadata()?.len();
        Self::new(Source::File { file, len })
    }

    /// For an image that has no file, such as the vDSO.
    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        Self::new(Source::Memory(bytes))
    }

    fn new(source: Source) -> Result<Self, Error> {
        let elf = Elf::parse(source)?;
        Ok(Self {
            code: elf.code_ranges(),
            data: elf.data_ranges(),
            stubs: elf.section_ranges(&[".plt", ".plt.sec", ".plt.got", ".iplt"]),
            elf,
            build_id: OnceLock::new(),
            soname: OnceLock::new(),
            is_go: OnceLock::new(),
            go: OnceLock::new(),
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
            symtab: OnceLock::new(),
            dynsym: OnceLock::new(),
            slots: OnceLock::new(),
            function_starts: OnceLock::new(),
            steps: StepCache::default(),
        })
    }

    pub fn file(&self) -> Option<&File> {
        match &self.elf.source {
            Source::File { file, .. } => Some(file),
            Source::Memory(_) => None,
        }
    }

    /// The GNU build ID, or else Go's.
    pub fn build_id(&self) -> Option<&BuildId> {
        let find = || {
            let gnu = self.elf.note(ELF_NOTE_GNU, NT_GNU_BUILD_ID);
            let bytes = gnu
                .or_else(|| self.elf.note(ELF_NOTE_GO, NT_GO_BUILD_ID))
                .filter(|bytes| bytes.len() <= MAX_BUILD_ID_BYTES)?;
            Some(BuildId::from_bytes(&bytes))
        };
        self.build_id.get_or_init(find).as_ref()
    }

    pub fn soname(&self) -> Option<&str> {
        self.soname.get_or_init(|| self.elf.soname()).as_deref()
    }

    pub fn is_go(&self) -> bool {
        *self.is_go.get_or_init(|| {
            [".gopclntab", ".go.buildinfo"].iter().any(|name| self.elf.section(name).is_some())
                || self.elf.note(ELF_NOTE_GO, NT_GO_BUILD_ID).is_some()
        })
    }

    /// Whether rustc made part of it.
    pub fn has_rust(&self) -> bool {
        let comment =
            self.section_size(".comment").filter(|&size| size < 1 << 16).and_then(|_| self.section(".comment"));
        comment.is_some_and(|(_, text)| text.split(|&byte| byte == 0).any(|line| line.starts_with(b"rustc ")))
    }

    /// Whether the image is linked for one address (not PIE), so that its code may hold absolute addresses.
    pub fn is_fixed(&self) -> bool {
        self.elf.fixed
    }

    /// Runtime address minus file address (wrapping), given an executable line of `/proc/PID/maps`.
    pub fn load_bias(&self, map_start: Addr, file_offset: u64) -> Option<u64> {
        Some(map_start.0.wrapping_sub(self.elf.code_address_of(file_offset)?))
    }

    /// The executable segments.
    pub fn code_ranges(&self) -> &[Range<FileAddr>] {
        &self.code
    }

    /// Where global variables can be: writable data and `.bss`, without RELRO, the GOT and thread-local images.
    pub fn data_ranges(&self) -> &[Range<FileAddr>] {
        &self.data
    }

    /// From the start of the first loaded segment to the end of the last.
    pub fn span(&self) -> Range<FileAddr> {
        self.elf.span()
    }

    /// The file's bytes at an address: fewer than `len` where the segment ends, and none in `.bss`.
    pub fn read(&self, at: FileAddr, len: usize) -> Option<Vec<u8>> {
        self.elf.read(at.0, len as u64)
    }

    /// A section's address and decompressed bytes, read afresh at each call.
    /// `None` if it is absent, damaged, or larger than [`MAX_SECTION_BYTES`](crate::MAX_SECTION_BYTES).
    pub fn section(&self, name: &str) -> Option<(FileAddr, Arc<[u8]>)> {
        let contents = self.elf.contents(name)?;
        Some((FileAddr(contents.section.address), contents.load()?.into()))
    }

    /// How many bytes [`section`](Self::section) would return, found without loading them.
    pub fn section_size(&self, name: &str) -> Option<u64> {
        Some(self.elf.contents(name)?.size)
    }
}

/// Functions and unwinding.
impl Image {
    fn go(&self) -> Option<&GoTable> {
        self.go.get_or_init(|| self.is_go().then(|| GoTable::find(&self.elf))?).as_ref()
    }

    fn go_function(&self, at: FileAddr) -> Option<GoFunction<'_>> {
        self.go()?.function_at(at)
    }

    /// Whether Go's table describes the code at `at`. It follows Go's calling convention, not System V's.
    pub fn is_go_code(&self, at: FileAddr) -> bool {
        self.go_function(at).is_some()
    }

    fn eh_frame(&self) -> Option<&FrameTable> {
        self.eh_frame.get_or_init(|| FrameTable::eh_frame(&self.elf)).as_ref()
    }

    fn debug_frame(&self) -> Option<&FrameTable> {
        self.debug_frame.get_or_init(|| FrameTable::debug_frame(&self.elf)).as_ref()
    }

    /// The function that holds `at`. A part that the compiler moved away (`.cold`) is a function of its own.
    pub fn function_at(&self, at: FileAddr) -> Option<Range<FileAddr>> {
        if !any_contains(&self.code, at) {
            return None;
        }
        (self.go_function(at).map(|function| function.range))
            .or_else(|| self.eh_frame()?.function_at(at))
            .or_else(|| self.debug_frame()?.function_at(at))
            .or_else(|| self.symbol_at(at).filter(is_sized_function).map(|symbol| symbol.range))
    }

    fn function_starts(&self) -> &[FileAddr] {
        self.function_starts.get_or_init(|| {
            let mut starts: Vec<FileAddr> = self.eh_frame().into_iter().flat_map(FrameTable::starts).collect();
            starts.extend(self.go().into_iter().flat_map(GoTable::functions).map(|function| function.range.start));
            let largest = self.code.iter().map(|range| range.end.0 - range.start.0).max().unwrap_or(0);
            if starts.len() < FEW_FUNCTIONS || largest / starts.len() as u64 > SPARSE_BYTES_PER_FUNCTION {
                starts.extend(self.debug_frame().into_iter().flat_map(FrameTable::starts));
                starts.extend(self.elf_symbols().filter(is_sized_function).map(|symbol| symbol.range.start));
            }
            starts.retain(|&start| any_contains(&self.code, start) && !self.is_stub(start));
            starts.sort_unstable();
            starts.dedup();
            starts
        })
    }

    /// How many functions there are, PLT stubs aside. It takes only the tables' indexes to tell.
    pub fn function_count(&self) -> usize {
        self.function_starts().len()
    }

    /// The functions in address order, for `index` below [`function_count`](Self::function_count).
    pub fn function_by_index(&self, index: usize) -> Option<Range<FileAddr>> {
        let start = *self.function_starts().get(index)?;
        self.function_at(start).filter(|function| function.start == start)
    }

    pub fn functions(&self) -> impl Iterator<Item = Range<FileAddr>> {
        (0..self.function_count()).filter_map(|index| self.function_by_index(index))
    }

    /// The caller's registers, or `None` at the outermost frame and where the stack cannot be read.
    ///
    /// `at` is the frame's instruction: `ip` in the innermost frame and after a signal frame, `ip - 1` in the others.
    /// `read` gives the eight bytes at an address. Only `ip`, `rsp` and the preserved registers are the caller's
    /// (in Go only `rbp` is preserved); the others are carried along unchanged.
    pub fn unwind(
        &self,
        at: FileAddr,
        regs: &Registers,
        read: &mut dyn FnMut(Addr) -> Option<u64>,
    ) -> Option<Registers> {
        self.step(at).apply(regs, read)
    }

    /// Whether `at` is in a signal trampoline. The next frame was interrupted, so its `ip` is no return address.
    pub fn is_signal_frame(&self, at: FileAddr) -> bool {
        self.step(at).is_signal()
    }

    /// Whether `rbp` already points into the frame at `at`, as it may where a `.cold` part starts.
    pub(crate) fn has_frame_pointer(&self, at: FileAddr) -> bool {
        let row = self.eh_frame().and_then(|table| table.row(at));
        row.is_some_and(|row| matches!(row.cfa, Formula::Register(Reg::RBP, _)))
    }

    fn step(&self, at: FileAddr) -> Arc<Step> {
        self.steps.get(at, || {
            if let Some(function) = self.go_function(at) {
                return function.frame_size(&self.elf, at).map_or(Step::Stop, Step::Sized);
            }
            match self.eh_frame().and_then(|table| table.row(at)).or_else(|| self.debug_frame()?.row(at)) {
                Some(row) => Step::Table(row),
                // lld and mold describe no PLT entries. This holds up to the push that lazy binding makes once.
                None if self.is_stub(at) => Step::Sized(0),
                None => Step::FramePointer,
            }
        })
    }
}

/// Names.
impl Image {
    fn symtab(&self) -> &SymbolTable {
        self.symtab.get_or_init(|| SymbolTable::load(&self.elf, SHT_SYMTAB).unwrap_or_default())
    }

    fn dynsym(&self) -> &SymbolTable {
        self.dynsym.get_or_init(|| SymbolTable::load(&self.elf, SHT_DYNSYM).unwrap_or_default())
    }

    fn elf_symbols(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.symtab().iter().chain(self.dynsym().iter())
    }

    /// The function or data object that holds `at`. Go functions have the same names whether stripped or not.
    pub fn symbol_at(&self, at: FileAddr) -> Option<Symbol<'_>> {
        (self.go_function(at).and_then(|function| function.symbol(&self.elf)))
            .or_else(|| self.symtab().at(at))
            .or_else(|| self.dynsym().at(at))
    }

    /// Every symbol with a matching name, aliases included, in address order.
    pub fn find_symbols(&self, matches: impl Fn(&str) -> bool) -> Vec<Symbol<'_>> {
        let go = self.go().into_iter().flat_map(GoTable::functions).filter_map(|function| function.symbol(&self.elf));
        let others = self.elf_symbols().filter(|symbol| !self.is_go_code(symbol.range.start));
        let mut found: Vec<_> = go.chain(others).filter(|symbol| matches(symbol.name)).collect();
        found.sort_by_key(|symbol| (symbol.range.start, symbol.name));
        found.dedup();
        found
    }

    /// The source file and line of Go code; for inlined code, the innermost.
    pub fn go_line(&self, at: FileAddr) -> Option<(String, u32)> {
        self.go_function(at)?.line(&self.elf, at)
    }

    /// Whether `at` is in the procedure linkage table.
    pub fn is_stub(&self, at: FileAddr) -> bool {
        any_contains(&self.stubs, at)
    }

    /// What a direct call to `target` calls: the import if it is a PLT stub, or the symbol that starts there.
    pub fn callee_name(&self, target: FileAddr) -> Option<&str> {
        if self.is_stub(target) { self.slot_name(self.stub_slot(target)?) } else { self.name_starting_at(target) }
    }

    fn name_starting_at(&self, at: FileAddr) -> Option<&str> {
        self.symbol_at(at).filter(|symbol| symbol.range.start == at).map(|symbol| symbol.name)
    }

    fn slots(&self) -> &Slots {
        self.slots.get_or_init(|| Slots::load(&self.elf))
    }

    /// The symbol behind a GOT slot, imported or this image's own.
    pub fn slot_name(&self, slot: FileAddr) -> Option<&str> {
        match self.slots().get(slot) {
            Some(Slot::Named(symbol)) => self.dynsym().name(symbol),
            Some(Slot::Resolved(resolver)) => self.name_starting_at(*resolver),
            _ => self.name_starting_at(self.slot_target(slot)?),
        }
    }

    /// The address behind a GOT slot, if this image defines it.
    pub fn slot_target(&self, slot: FileAddr) -> Option<FileAddr> {
        self.slots().target(&self.elf, slot)
    }
}

fn is_sized_function(symbol: &Symbol) -> bool {
    symbol.kind == SymbolKind::Function && !symbol.range.is_empty()
}
