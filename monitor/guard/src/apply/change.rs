//! Everything about a change that can be worked out while the target runs.

use std::collections::BTreeMap;
use std::rc::Rc;

use racewatch_model::report::Finding;
use racewatch_model::{FileAddr, Mapping, Tid};
use racewatch_probe::Process;

use super::block::{self, Block, HEADER_BYTES, Installed, Manifest};
use super::inject::BOOTSTRAP;
use super::target::{self, Space};
use super::tracer;
use crate::code::Module;
use crate::patch::{self, Linked, Patch, Patched};
use crate::plan::{Plan, Program};
use crate::{Error, PAGE, runtime};

/// A look at a process.
pub struct Survey {
    pub mappings: Vec<Mapping>,
    pub blocks: Vec<Block>,
    pub installed: Vec<Installed>,
    /// No change was cut short.
    pub is_whole: bool,
}

/// Code that the plan was made from, as its file has it.
pub struct Expected {
    pub module: String,
    pub address: FileAddr,
    pub at: u64,
    pub bytes: Vec<u8>,
}

pub struct Change {
    pub before: Survey,
    pub slack: Option<u64>,
    /// The threads that have a seccomp filter. New threads inherit theirs from these.
    pub filtered: Vec<Tid>,
    pub expected: Vec<Expected>,
    pub guards: Vec<Installed>,
    /// The memory of those guards that are new.
    pub fresh: Vec<u64>,
    /// Each new block's address and bytes.
    pub blocks: Vec<(u64, Vec<u8>)>,
    pub patches: Vec<Patch>,
    pub forwards: BTreeMap<u64, u64>,
}

impl Survey {
    pub fn take(process: &Process) -> Result<Self, Error> {
        let mappings = target::mappings(process)?;
        let blocks = Block::find_all(process, &mappings);
        let (installed, is_whole) = block::in_force(process, &blocks);
        Ok(Self { installed: installed.to_vec(), is_whole, mappings, blocks })
    }

    pub fn findings(&self) -> Vec<Finding> {
        self.installed.iter().flat_map(|it| it.guard.findings.clone()).collect()
    }

    /// The process's code, and where in it a system call can be made from.
    pub fn program(&self, process: &Process) -> (Program, Option<u64>) {
        let (modules, slack) = target::modules(process, &self.mappings, BOOTSTRAP.len() as u64);
        (Program::new(modules), slack)
    }
}

impl Change {
    pub fn prepare(process: &Process, before: Survey, slack: Option<u64>, plan: &Plan) -> Result<Self, Error> {
        let mut filtered = Vec::new();
        for thread in tracer::threads(process.pid) {
            let status = std::fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
            let status = String::from_utf8_lossy(&status);
            let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().trim();
            if field("x86_Thread_features:").contains("shstk") {
                return Err(Error::ShadowStack);
            }
            filtered.extend((!matches!(field("Seccomp:"), "" | "0")).then_some(thread));
        }
        let mut change = Self {
            before,
            slack,
            filtered,
            expected: plan.functions.iter().flat_map(expected).collect(),
            guards: Vec::new(),
            fresh: Vec::new(),
            blocks: Vec::new(),
            patches: Vec::new(),
            forwards: BTreeMap::new(),
        };
        let mut space = Space::new(&change.before.mappings);
        let mut modules: Vec<&Rc<Module>> = plan.functions.iter().map(|patched| &patched.function.module).collect();
        modules.sort_by_key(|module| Rc::as_ptr(module));
        modules.dedup_by_key(|module| Rc::as_ptr(module));
        for module in &modules {
            if change.guards.is_empty() {
                change.place_guards(plan, &mut space, module)?;
            }
            change.place_block(plan, &mut space, module).ok_or(Error::NoRoom("a guard's code near its own"))?;
        }
        Ok(change)
    }

    /// A guard that is extended keeps its locks, so that there is no instant without it.
    fn place_guards(&mut self, plan: &Plan, space: &mut Space, near: &Module) -> Result<(), Error> {
        for guard in &plan.guards {
            let is_forerunner = |old: &&Installed| {
                old.guard.findings.iter().any(|finding| guard.findings.iter().any(|it| it.id == finding.id))
                    && !self.guards.iter().any(|placed| placed.memory == old.memory)
            };
            let memory = match self.before.installed.iter().find(is_forerunner) {
                Some(old) => old.memory,
                None => {
                    let memory =
                        space.take(runtime::MEMORY_BYTES, start(near)).ok_or(Error::NoRoom("a guard's locks"))?;
                    self.fresh.push(memory);
                    memory
                }
            };
            self.guards.push(Installed { guard: guard.clone(), memory });
        }
        Ok(())
    }

    fn place_block(&mut self, plan: &Plan, space: &mut Space, module: &Rc<Module>) -> Option<()> {
        let functions: Vec<_> = plan.functions.iter().filter(|it| Rc::ptr_eq(&it.function.module, module)).collect();
        let memory: Vec<u64> = self.guards.iter().map(|guard| guard.memory).collect();
        let generation = self.before.blocks.last().map_or(0, |block| block.manifest.generation.wrapping_add(1));
        let build = |base: u64| {
            let Linked { code, patches, forwards, exits } = patch::link(&functions, base + HEADER_BYTES, &memory)?;
            let manifest = Manifest { generation, guards: self.guards.clone(), patches, exits };
            Some((Block::bytes(&code, &manifest), manifest.patches, forwards))
        };
        // Other addresses make the manifest's numbers a little longer or shorter.
        let estimate = build(start(module))?.0.len() as u64;
        let base = space.take((2 * estimate).next_multiple_of(PAGE), start(module))?;
        let (bytes, patches, forwards) = build(base)?;
        self.blocks.push((base, bytes));
        self.patches.extend(patches);
        self.forwards.extend(forwards);
        Some(())
    }
}

fn start(module: &Module) -> u64 {
    module.runtime_address(module.image.span().start.0)
}

fn expected(patched: &Patched) -> impl Iterator<Item = Expected> {
    let function = &patched.function;
    function.code.chunk_by(|one, next| one.next_ip() == next.ip()).map(|run| {
        let (module, address) = (&function.module, FileAddr(run[0].ip()));
        let bytes =
            module.image.read(address, run.iter().map(|instruction| instruction.len()).sum()).unwrap_or_default();
        Expected { module: module.path.clone(), address, at: module.runtime_address(address.0), bytes }
    })
}
