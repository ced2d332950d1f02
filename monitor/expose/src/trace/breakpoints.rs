//! The breakpoints of one address space, and the copies from which their instructions run.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use racewatch_lookahead::{LiveMemory, Loaded, Space, View};
use racewatch_model::{Addr, FileAddr, ModuleId, Pid, Site, Tid};
use racewatch_probe::Process;
use rustc_hash::FxHashMap;

use super::kernel::{self, Event, Events, Regs};
use crate::code::displace::{self, SLOT};
use crate::code::{Code, Decoded};

const INT3: u8 = 0xcc;
const SYSCALL: [u8; 2] = [0x0f, 0x05];
const CHUNK: u64 = 64 << 10;
const ARENA: u64 = 1 << 20;
const MAX_ARENAS: usize = 32;

/// One that has been hit, or was set by itself.
#[derive(Clone)]
pub struct Breakpoint {
    pub site: Site,
    pub decoded: Rc<Decoded>,
    /// Hits since it last taught anything.
    pub dull_hits: u32,
    /// The first few threads that came.
    pub visitors: Vec<Tid>,
    is_set: bool,
    slot: Option<u64>,
}

impl Breakpoint {
    fn new(site: Site, code: &mut Code, is_set: bool) -> Self {
        Self { site, decoded: code.decoded(site), dull_hits: 0, visitors: Vec::new(), is_set, slot: None }
    }
}

pub struct Memory(pub Process);

impl LiveMemory for Memory {
    fn read(&self, address: Addr, buffer: &mut [u8]) -> bool {
        self.0.read(address, buffer)
    }

    fn is_resident(&self, address: Addr) -> bool {
        self.0.is_resident(address)
    }
}

pub struct Breakpoints {
    pub memory: Memory,
    pub space: Space,
    file: File,
    /// The modules that have been dealt with, where they are, and the sites that were set in bulk.
    modules: FxHashMap<ModuleId, (u64, Rc<[FileAddr]>)>,
    known: FxHashMap<Addr, Breakpoint>,
    /// The start of each, and how much of it is used.
    arenas: Vec<(u64, u64)>,
}

impl Breakpoints {
    pub fn open(pid: Pid, code: &mut Code) -> io::Result<Self> {
        let process = Process::open(pid).map_err(io::Error::other)?;
        let file = OpenOptions::new().read(true).write(true).open(format!("/proc/{pid}/mem"))?;
        let (space, modules, known) = (code.catalogue.space_of(&process)?, FxHashMap::default(), FxHashMap::default());
        Ok(Self { memory: Memory(process), space, file, modules, known, arenas: Vec::new() })
    }

    /// The parent's other threads have gone on since the fork, so what was written meanwhile is not relied on.
    pub fn forked(&self, child: Pid, code: &mut Code) -> io::Result<Self> {
        let mut copy = Self { modules: self.modules.clone(), known: self.known.clone(), ..Self::open(child, code)? };
        copy.known.values_mut().for_each(|breakpoint| breakpoint.slot = None);
        copy.arenas =
            self.arenas.iter().copied().filter(|&(start, _)| copy.space.mapping_at(Addr(start)).is_some()).collect();
        Ok(copy)
    }

    pub fn view(&self) -> View<'_> {
        View { space: &self.space, memory: &self.memory }
    }

    pub fn read(&self, address: Addr, size: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.memory.read(address, word.get_mut(..size as usize)?).then(|| u64::from_le_bytes(word))
    }

    pub fn write(&self, address: Addr, bytes: &[u8]) -> bool {
        self.file.write_all_at(bytes, address.0).is_ok()
    }

    /// Reads the memory map again, forgets what has been unmapped, and returns the modules that are new.
    pub fn refresh(&mut self, code: &mut Code) -> Vec<Loaded> {
        if let Ok(space) = code.catalogue.space_of(&self.memory.0) {
            self.space = space;
        }
        self.modules.retain(|&id, (bias, _)| self.space.module(id).is_some_and(|loaded| loaded.bias == *bias));
        self.known.retain(|_, breakpoint| self.modules.contains_key(&breakpoint.site.module));
        self.space.modules().iter().filter(|loaded| !self.modules.contains_key(&loaded.module.id)).cloned().collect()
    }

    /// Takes in a new module, with a breakpoint on each of `sites`.
    pub fn admit(&mut self, loaded: &Loaded, sites: Rc<[FileAddr]>) {
        self.overwrite(loaded, &sites, |_| INT3);
        self.modules.insert(loaded.module.id, (loaded.bias, sites));
    }

    fn overwrite(&self, loaded: &Loaded, sites: &[FileAddr], mut byte: impl FnMut(FileAddr) -> u8) {
        for chunk in sites.chunk_by(|a, b| a.0 / CHUNK == b.0 / CHUNK) {
            let (first, start) = (chunk[0].0, loaded.runtime_address(chunk[0]));
            let mut bytes = vec![0; (chunk[chunk.len() - 1].0 - first) as usize + 1];
            if self.file.read_exact_at(&mut bytes, start.0).is_ok() {
                chunk.iter().for_each(|&at| bytes[(at.0 - first) as usize] = byte(at));
                self.write(start, &bytes);
            }
        }
    }

    pub fn set(&mut self, site: Site, code: &mut Code) {
        let Some(&(bias, _)) = self.modules.get(&site.module) else { return };
        let address = Addr(site.address.0.wrapping_add(bias));
        let new = || Breakpoint::new(site, code, false);
        if !std::mem::replace(&mut self.known.entry(address).or_insert_with(new).is_set, true) {
            self.write(address, &[INT3]);
        }
    }

    pub fn clear(&mut self, address: Addr) {
        if let Some(breakpoint) = self.known.get_mut(&address) {
            breakpoint.is_set = false;
            let _ = self.file.write_all_at(&breakpoint.decoded.bytes[..1], address.0);
        }
    }

    /// Sets again those that were cleared.
    pub fn renew(&mut self) {
        for (address, breakpoint) in &mut self.known {
            breakpoint.dull_hits = 0;
            if !std::mem::replace(&mut breakpoint.is_set, true) {
                let _ = self.file.write_all_at(&[INT3], address.0);
            }
        }
    }

    pub fn clear_all(&mut self) {
        for (loaded, (_, sites)) in
            self.space.modules().iter().filter_map(|it| Some((it, self.modules.get(&it.module.id)?)))
        {
            self.overwrite(loaded, sites, |at| loaded.module.image.read(at, 1).map_or(INT3, |byte| byte[0]));
        }
        self.known.keys().copied().collect::<Vec<_>>().into_iter().for_each(|address| self.clear(address));
    }

    /// None if the trap at `address` is the program's own.
    pub fn hit(&mut self, address: Addr, code: &mut Code) -> Option<&mut Breakpoint> {
        if !self.known.contains_key(&address) {
            let site = self.space.module_at(address)?.site(address);
            self.modules.get(&site.module)?.1.binary_search(&site.address).ok()?;
            self.known.insert(address, Breakpoint::new(site, code, true));
        }
        self.known.get_mut(&address)
    }

    /// Where a thread that is stopped at the breakpoint goes on. If there is no room for a copy, the breakpoint goes.
    pub fn way_past(&mut self, tid: Tid, regs: &Regs, events: &mut Events) -> u64 {
        let address = Addr(regs.rip);
        let slot = self.known.get(&address).filter(|it| it.is_set).cloned().and_then(|breakpoint| {
            breakpoint.slot.or_else(|| self.copy(address, &breakpoint)).or_else(|| {
                self.map_arena(tid, regs, events)?;
                self.copy(address, &breakpoint)
            })
        });
        slot.unwrap_or_else(|| {
            self.clear(address);
            regs.rip
        })
    }

    fn copy(&mut self, address: Addr, breakpoint: &Breakpoint) -> Option<u64> {
        let bias = address.0.wrapping_sub(breakpoint.site.address.0);
        let (slot, code, used) =
            self.arenas.iter_mut().filter(|(_, used)| *used < ARENA).find_map(|(start, used)| {
                Some((*start + *used, displace::copy(&breakpoint.decoded, bias, *start + *used)?, used))
            })?;
        *used += SLOT;
        self.write(Addr(slot), &code).then_some(())?;
        self.known.get_mut(&address)?.slot = Some(slot);
        Some(slot)
    }

    /// Has the thread map memory just below its module, or else where the kernel puts libraries.
    fn map_arena(&mut self, tid: Tid, regs: &Regs, events: &mut Events) -> Option<()> {
        let loaded = self.space.module_at(Addr(regs.rip)).filter(|_| self.arenas.len() < MAX_ARENAS)?;
        let below = loaded.runtime_address(loaded.module.image.span().start).0 & !0xfff;
        let is_free = |hint: &u64| self.arenas.iter().all(|(start, _)| start != hint);
        let hint = (1..=MAX_ARENAS as u64).map(|count| below.saturating_sub(count * ARENA)).find(is_free)?;
        let (rdx, r10) = ((libc::PROT_READ | libc::PROT_EXEC) as u64, (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64);
        let (rip, rax) = (self.syscall_instruction()?, libc::SYS_mmap as u64);
        kernel::set_regs(
            tid,
            &Regs { rip, rax, orig_rax: !0, rdi: hint, rsi: ARENA, rdx, r10, r8: !0, r9: 0, ..*regs },
        );
        let mask = kernel::swap_signal_mask(tid, !(1 << (libc::SIGTRAP - 1)));
        let mut signal = 0;
        while signal != libc::SIGTRAP {
            kernel::step(tid, signal);
            signal = if let Event::Signal(signal) = events.next_of(tid)? { signal } else { 0 };
        }
        kernel::swap_signal_mask(tid, mask);
        let start = kernel::regs(tid)?.rax;
        (start as i64 > 0).then(|| self.arenas.push((start, 0)))
    }

    fn syscall_instruction(&self) -> Option<u64> {
        let vdso = self.space.modules().iter().find(|loaded| loaded.module.path.as_os_str() == "[vdso]")?;
        let code = vdso.module.image.code_ranges().first()?;
        let bytes = vdso.module.image.read(code.start, (code.end.0 - code.start.0) as usize)?;
        Some(vdso.runtime_address(code.start).0 + bytes.windows(2).position(|pair| pair == SYSCALL)? as u64)
    }

    /// For a thread in a copy, the place in the original code that it stands for.
    pub fn original(&self, rip: u64) -> Option<u64> {
        self.arenas.iter().find(|(start, _)| (*start..start + ARENA).contains(&rip))?;
        self.known.iter().find_map(|(address, Breakpoint { slot, decoded, .. })| match rip.checked_sub((*slot)?)? {
            0 => Some(address.0),
            done if done == decoded.bytes.len() as u64 && !decoded.is_branch() => Some(address.0 + done),
            _ => None,
        })
    }
}
