//! What the dynamic linker will put in the slots of the global offset table.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Rela64, Sym64};
use racewatch_model::FileAddr;
use rustc_hash::FxHashMap;

use crate::elf::{Elf, any_contains};
use crate::source::u64_at;

/// Files have `.rela.dyn` and `.rela.plt`; a damaged one could list the same table without end.
const MAX_RELOCATION_SECTIONS: usize = 8;

pub(crate) enum Slot {
    /// Looked up by name, though this file may define it too.
    Named(Sym64<LE>),
    /// An address in this file.
    Local(FileAddr),
    /// Whatever the ifunc resolver at this address picks.
    Resolved(FileAddr),
    /// A thread-local offset or the like.
    Other,
}

pub(crate) struct Slots {
    tables: Vec<Range<FileAddr>>,
    slots: FxHashMap<FileAddr, Slot>,
}

impl Slots {
    pub fn load(file: &Elf) -> Self {
        let tables = file.section_ranges(&[".got", ".got.plt"]);
        let symbols: Vec<Sym64<LE>> =
            file.section_of_kind(elf::SHT_DYNSYM).map(|section| file.table(section).collect()).unwrap_or_default();
        let slot = |relocation: &Rela64<LE>| match relocation.r_type(LE, false) {
            elf::R_X86_64_JUMP_SLOT | elf::R_X86_64_GLOB_DAT => {
                symbols.get(relocation.r_sym(LE, false) as usize).map_or(Slot::Other, |symbol| Slot::Named(*symbol))
            }
            elf::R_X86_64_RELATIVE => Slot::Local(FileAddr(relocation.r_addend.get(LE) as u64)),
            elf::R_X86_64_IRELATIVE => Slot::Resolved(FileAddr(relocation.r_addend.get(LE) as u64)),
            _ => Slot::Other,
        };
        let slots = relocations(file)
            .filter(|relocation| any_contains(&tables, FileAddr(relocation.r_offset.get(LE))))
            .map(|relocation| (FileAddr(relocation.r_offset.get(LE)), slot(&relocation)))
            .collect();
        Self { tables, slots }
    }

    pub fn get(&self, slot: FileAddr) -> Option<&Slot> {
        self.slots.get(&slot)
    }

    /// The address in this file that a slot leads to, unless another module overrides it.
    pub fn target(&self, file: &Elf, slot: FileAddr) -> Option<FileAddr> {
        match self.slots.get(&slot) {
            Some(Slot::Local(target)) => Some(*target),
            Some(Slot::Named(symbol)) => {
                let plain = crate::symbols::has_address(symbol) && symbol.st_type() != elf::STT_GNU_IFUNC;
                plain.then(|| FileAddr(symbol.st_value.get(LE)))
            }
            Some(Slot::Resolved(_) | Slot::Other) => None,
            // Static linking and packed relocations leave the address in the slot itself.
            None if any_contains(&self.tables, slot) => {
                stored_pointer(file, slot.0).map(FileAddr).filter(|target| file.span().contains(target))
            }
            None => None,
        }
    }
}

fn relocations(file: &Elf) -> impl Iterator<Item = Rela64<LE>> {
    let loaded = file.sections.iter().filter(|section| section.kind == elf::SHT_RELA && section.address != 0);
    loaded.take(MAX_RELOCATION_SECTIONS).flat_map(|section| file.table(section))
}

fn stored_pointer(file: &Elf, at: u64) -> Option<u64> {
    u64_at(&file.read(at, 8)?, 0).filter(|&pointer| pointer != 0)
}

/// A pointer in initialised data. Some linkers leave zero there and put the value in a relocation.
pub(crate) fn pointer_at(file: &Elf, at: u64) -> Option<u64> {
    stored_pointer(file, at).or_else(|| {
        let relocation = relocations(file).find(|relocation| relocation.r_offset.get(LE) == at)?;
        Some(relocation.r_addend.get(LE) as u64)
    })
}
