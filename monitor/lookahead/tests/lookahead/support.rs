use std::fs::{self, File};
use std::process::Command;
use std::sync::Arc;

use racewatch_code::Image;
use racewatch_lookahead::{LiveMemory, Loaded, Module, Space, View};
use racewatch_model::{Addr, FileAddr, Mapping, ModuleId, Pid, Reg, Registers, Snapshot, Thread, Tid};
use tempfile::TempDir;

const BIAS: u64 = 0x5555_0000_0000;
const STACK: u64 = 0x7fff_0000_0000;

/// A C program, laid out as if it had just been loaded.
pub struct Program {
    folder: TempDir,
    pub module: Arc<Module>,
    space: Space,
}

impl LiveMemory for Program {
    fn read(&self, address: Addr, buffer: &mut [u8]) -> bool {
        let byte = |offset: u64| self.module.image.read(FileAddr((address.0 + offset).wrapping_sub(BIAS)), 1)?.pop();
        buffer.iter_mut().zip(0..).for_each(|(slot, offset)| *slot = byte(offset).unwrap_or(0));
        self.space.mapping_at(address).is_some()
    }

    fn is_resident(&self, _: Addr) -> bool {
        true
    }
}

impl Program {
    pub fn build(compiler: &str, level: &str, source: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("program");
        fs::write(path.with_extension("c"), source).unwrap();
        let mut command = Command::new(compiler);
        assert!(
            command
                .args([level, "-w", "-fwrapv", "-pthread", "-o"])
                .arg(&path)
                .arg(path.with_extension("c"))
                .status()
                .unwrap()
                .success()
        );
        let module = Arc::new(Module::new(ModuleId(0), Image::open(File::open(&path).unwrap()).unwrap(), path));
        let data = module.image.data_ranges()[0].start.0 + BIAS;
        let mapping = |start, end, writable| Mapping {
            range: Addr(start)..Addr(end),
            writable,
            inode: (start < STACK - 0x10_0000).into(),
            ..Mapping::default()
        };
        let mappings = vec![
            mapping(BIAS, data, false),
            mapping(data, data + 0x10_0000, true),
            mapping(STACK - 0x10_0000, STACK + 4096, true),
        ];
        let space = Space::new(Pid(1), mappings, vec![Loaded::new(module.clone(), BIAS)]);
        Self { folder, module, space }
    }

    pub fn output(&self) -> String {
        String::from_utf8(Command::new(self.folder.path().join("program")).output().unwrap().stdout).unwrap()
    }

    pub fn view(&self) -> View<'_> {
        View { space: &self.space, memory: self }
    }

    pub fn address_of(&self, symbol: &str) -> Addr {
        Addr(self.module.image.find_symbols(|name| name == symbol)[0].range.start.0 + BIAS)
    }

    /// A thread that is about to run `function`.
    pub fn entering(&self, function: &str, arguments: &[u64]) -> Snapshot {
        let mut registers = Registers { ip: self.address_of(function).0, ..Registers::default() };
        registers[Reg::RSP] = STACK - 8;
        [Reg::RDI, Reg::RSI, Reg::RDX].into_iter().zip(arguments).for_each(|(reg, &value)| registers[reg] = value);
        let thread = Thread { pid: Pid(1), tid: Tid(1) };
        Snapshot { thread, name: String::new(), registers, stack_start: Addr(STACK - 8), stack: vec![0; 64] }
    }
}
