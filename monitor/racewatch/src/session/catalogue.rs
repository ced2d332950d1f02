//! The ELF files that the targets have mapped. Each is opened once, however many processes map it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::sync::Arc;

use racewatch_code::Image;
use racewatch_lookahead::{Loaded, Module, Space};
use racewatch_model::{Addr, FileAddr, Mapping, ModuleId, Site};
use racewatch_probe::Process;
use racewatch_symbols::{DebugSearch, Symbols};
use rustc_hash::{FxHashMap, FxHashSet};

/// A JIT compiler can map new files without end.
const MAX_FAILURES: usize = 4096;
const MAX_PROBLEMS: usize = 16;

pub struct Entry {
    pub module: Arc<Module>,
    pub symbols: Symbols,
    /// The root directory in which `symbols` looks for files. It stays open after the process has gone.
    pub root: Arc<File>,
}

/// An address in a module, with all that it takes to explain it after the process has gone.
#[derive(Clone)]
pub struct Place {
    pub entry: Arc<Entry>,
    pub at: FileAddr,
}

impl Place {
    pub fn site(&self) -> Site {
        Site { module: self.entry.module.id, address: self.at }
    }
}

pub struct Catalogue {
    debug: DebugSearch,
    entries: Vec<Arc<Entry>>,
    /// By device and inode. An inode cannot be reused while its file is open here.
    files: FxHashMap<(u64, u64), ModuleId>,
    /// Those that could not be opened. Their inodes can be reused, so their paths count too.
    failures: FxHashSet<(u64, u64, PathBuf)>,
    pub problems: Vec<String>,
}

impl Catalogue {
    pub fn new(debug: DebugSearch) -> Self {
        Self {
            debug,
            entries: Vec::new(),
            files: FxHashMap::default(),
            failures: FxHashSet::default(),
            problems: Vec::new(),
        }
    }

    pub fn get(&self, id: ModuleId) -> &Arc<Entry> {
        &self.entries[id.0 as usize]
    }

    pub fn place(&self, site: Site) -> Place {
        Place { entry: self.get(site.module).clone(), at: site.address }
    }

    /// None unless `address` is in a module's data.
    pub fn global(&self, space: &Space, address: Addr) -> Option<Place> {
        space.module_at(address).map(|loaded| self.place(loaded.site(address)))
    }

    pub fn entries(&self) -> &[Arc<Entry>] {
        &self.entries
    }

    /// Reads the process's memory map, and opens what is new in it.
    pub fn space_of(&mut self, process: &Process) -> io::Result<Space> {
        let (mappings, root) = (process.mappings()?, Arc::new(process.root()?.into()));
        let is_elf =
            |mapping: &&Mapping| mapping.executable && (mapping.inode != 0 || mapping.path.as_os_str() == "[vdso]");
        let loaded = mappings.iter().filter(is_elf).filter_map(|mapping| {
            let id = self.module(process, mapping, &root)?;
            let module = self.get(id).module.clone();
            let bias = module.image.load_bias(mapping.range.start, mapping.offset)?;
            Some(Loaded::new(module, bias))
        });
        let loaded = loaded.collect();
        Ok(Space::new(process.pid, mappings, loaded))
    }

    fn module(&mut self, process: &Process, mapping: &Mapping, root: &Arc<File>) -> Option<ModuleId> {
        if let Some(&known) = self.files.get(&(mapping.device, mapping.inode)) {
            return Some(known);
        }
        let failure =
            Some((mapping.device, mapping.inode, mapping.path.clone())).filter(|it| !self.failures.contains(it))?;
        match self.open(process, mapping, root) {
            Ok(entry) => {
                let id = entry.module.id;
                self.entries.push(Arc::new(entry));
                self.files.insert((mapping.device, mapping.inode), id);
                return Some(id);
            }
            // The process has exited or unmapped the file meanwhile, which says nothing about the file.
            Err(_) if !process.mappings().is_ok_and(|now| now.contains(mapping)) => {}
            Err(error) => {
                if self.failures.len() >= MAX_FAILURES {
                    self.failures.clear();
                }
                self.failures.insert(failure);
                let problem = format!("The code in {} was not searched: {error}.", mapping.path.display());
                match self.problems.len() {
                    _ if self.problems.contains(&problem) => {}
                    ..MAX_PROBLEMS => self.problems.push(problem),
                    MAX_PROBLEMS => self.problems.push("The code in further files was not searched either.".into()),
                    _ => {}
                }
            }
        }
        None
    }

    fn open(&self, process: &Process, mapping: &Mapping, root: &Arc<File>) -> anyhow::Result<Entry> {
        let (image, binary) = if mapping.inode == 0 {
            let mut vdso = vec![0; (mapping.range.end.0 - mapping.range.start.0) as usize];
            process.read(mapping.range.start, &mut vdso);
            (Image::from_bytes(vdso)?, None)
        } else {
            let file = process.mapped_file(mapping)?;
            let metadata = file.metadata()?;
            (Image::open(file)?, Some(metadata))
        };
        let module = Arc::new(Module::new(ModuleId(self.entries.len() as u32), image, mapping.path.clone()));
        module.prepare();
        let user = Some(process.user()?).filter(|&user| user != 0);
        let search = DebugSearch {
            root: format!("/proc/self/fd/{}", root.as_raw_fd()).into(),
            user,
            binary,
            ..self.debug.clone()
        };
        Ok(Entry { symbols: Symbols::new(module.image.clone(), &module.path, search), module, root: root.clone() })
    }
}
