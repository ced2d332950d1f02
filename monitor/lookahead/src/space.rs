//! A process's address space: which module an address belongs to, and what kind of memory it is.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use racewatch_code::Image;
use racewatch_model::report::Storage;
use racewatch_model::{Addr, Bytes, FileAddr, Location, Mapping, Memory, ModuleId, Pid, Site};

/// The C runtime and the allocators. Their inner workings are full of deliberate races, and are not searched.
const RUNTIMES: [&str; 16] = [
    "libc.",
    "libc-",
    "ld-linux",
    "ld-musl",
    "linux-vdso",
    "libpthread",
    "libm.",
    "libdl.",
    "librt.",
    "libgcc_s.",
    "libatomic.",
    "libgomp.",
    "libunwind.",
    "libjemalloc.",
    "libtcmalloc",
    "libmimalloc",
];

pub struct Module {
    pub id: ModuleId,
    pub image: Arc<Image>,
    pub path: PathBuf,
    pub is_runtime: bool,
    /// It has Rust's standard library in it.
    pub is_rust: bool,
}

impl Module {
    pub fn new(id: ModuleId, image: Image, path: PathBuf) -> Self {
        let name = image.soname().or_else(|| path.file_name()?.to_str()).unwrap_or_default();
        let is_runtime = RUNTIMES.iter().any(|runtime| name.starts_with(runtime));
        Self { id, is_rust: image.has_rust(), image: Arc::new(image), path, is_runtime }
    }

    /// Loads the tables that looking ahead needs, which is otherwise done on first use.
    pub fn prepare(&self) {
        let start = self.image.code_ranges().first().map_or(FileAddr(0), |code| code.start);
        self.image.function_at(start);
        self.image.symbol_at(start);
        self.image.slot_name(start);
    }

    /// Whether the code at `at` belongs to the C or Go runtime rather than to the program.
    pub fn runs_runtime_at(&self, at: FileAddr) -> bool {
        let in_go_runtime =
            |name: &str| ["runtime.", "runtime/", "internal/"].iter().any(|start| name.starts_with(start));
        // Go's assembly helpers, such as `memeqbody`, have no package.
        let is_go_runtime = |name: &str| in_go_runtime(name) || !name.contains('.');
        self.is_runtime
            || self.image.is_go_code(at) && self.image.symbol_at(at).is_some_and(|symbol| is_go_runtime(symbol.name))
    }
}

/// A module at its place in one process.
#[derive(Clone)]
pub struct Loaded {
    pub module: Arc<Module>,
    pub bias: u64,
    span: Range<Addr>,
}

impl Loaded {
    pub fn new(module: Arc<Module>, bias: u64) -> Self {
        let Range { start, end } = module.image.span();
        Self { module, bias, span: Addr(start.0.wrapping_add(bias))..Addr(end.0.wrapping_add(bias)) }
    }

    pub fn runtime_address(&self, at: FileAddr) -> Addr {
        Addr(at.0.wrapping_add(self.bias))
    }

    pub fn site(&self, address: Addr) -> Site {
        Site { module: self.module.id, address: FileAddr(address.0.wrapping_sub(self.bias)) }
    }
}

pub struct Space {
    pub pid: Pid,
    mappings: Vec<Mapping>,
    loaded: Vec<Loaded>,
}

fn holding<T>(sorted: &[T], address: Addr, range: impl Fn(&T) -> &Range<Addr>) -> Option<&T> {
    let after = sorted.partition_point(|item| range(item).start <= address);
    sorted[..after].last().filter(|item| address < range(item).end)
}

impl Space {
    /// `mappings` are in address order, as the kernel lists them.
    pub fn new(pid: Pid, mappings: Vec<Mapping>, mut loaded: Vec<Loaded>) -> Self {
        loaded.sort_by_key(|loaded| loaded.span.start);
        loaded.dedup_by_key(|loaded| loaded.span.start);
        Self { pid, mappings, loaded }
    }

    pub fn mapping_count(&self) -> usize {
        self.mappings.len()
    }

    pub fn modules(&self) -> &[Loaded] {
        &self.loaded
    }

    pub fn module_at(&self, address: Addr) -> Option<&Loaded> {
        holding(&self.loaded, address, |loaded| &loaded.span)
    }

    pub fn module(&self, id: ModuleId) -> Option<&Loaded> {
        self.loaded.iter().find(|loaded| loaded.module.id == id)
    }

    /// None also for memory that was mapped after the list was read, such as a new thread's stack.
    pub fn mapping_at(&self, address: Addr) -> Option<&Mapping> {
        holding(&self.mappings, address, |mapping| &mapping.range)
    }

    pub fn location(&self, address: Addr) -> Location {
        match self.mapping_at(address) {
            Some(mapping) if mapping.shared => Location {
                memory: Memory::Shared { device: mapping.device, inode: mapping.inode },
                offset: mapping.offset.wrapping_add(address.0 - mapping.range.start.0),
            },
            _ => Location { memory: Memory::Private(self.pid), offset: address.0 },
        }
    }

    pub fn bytes(&self, address: Addr, size: u64) -> Bytes {
        Bytes { address, location: self.location(address), size, global: self.module_at(address).is_some() }
    }

    pub fn storage(&self, address: Addr) -> Storage {
        match (self.module_at(address), self.mapping_at(address)) {
            (Some(loaded), _) => Storage::Global {
                module: loaded.module.path.to_string_lossy().into_owned(),
                build_id: loaded.module.image.build_id().cloned(),
                address: loaded.site(address).address,
            },
            (_, Some(mapping)) if mapping.shared => Storage::SharedMapping,
            (_, Some(mapping)) if mapping.path.as_os_str() == "[stack]" => Storage::MainStack,
            _ => Storage::Heap,
        }
    }
}

/// The memory of a running process.
pub trait LiveMemory {
    /// False if any of the bytes are unmapped.
    fn read(&self, address: Addr, buffer: &mut [u8]) -> bool;
    fn is_resident(&self, address: Addr) -> bool;
}

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub space: &'a Space,
    pub memory: &'a dyn LiveMemory,
}

impl View<'_> {
    /// Reads within one page. It never makes the kernel fetch a page of a data file or allocate shared memory.
    pub fn read(&self, address: Addr, buffer: &mut [u8]) -> bool {
        let is_file = self.space.mapping_at(address).is_some_and(|mapping| mapping.inode != 0);
        let may_fault = is_file && self.space.module_at(address).is_none();
        (!may_fault || self.memory.is_resident(address)) && self.memory.read(address, buffer)
    }
}
