//! Functions and data objects, from `.symtab` and `.dynsym`.

use std::cmp::Reverse;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, Sym64};
use racewatch_model::FileAddr;

use crate::elf::{Elf, range};
use crate::source::name_at;

/// How many aliases and nested symbols a lookup passes on its way back to an enclosing symbol.
const LOOK_BACK: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SymbolKind {
    Function,
    Data,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Symbol<'a> {
    /// Mangled, with no `@version`.
    pub name: &'a str,
    /// Empty when the file gives no size.
    pub range: Range<FileAddr>,
    pub kind: SymbolKind,
}

/// One of the two symbol tables.
#[derive(Default)]
pub(crate) struct SymbolTable {
    strings: Vec<u8>,
    /// By address; among aliases, the best name comes last.
    defined: Vec<Sym64<LE>>,
}

impl SymbolTable {
    pub fn load(file: &Elf, kind: elf::SectionType) -> Option<Self> {
        let section = file.section_of_kind(kind)?;
        let mut this = Self { strings: file.stored_bytes(file.sections.get(section.link)?)?, defined: Vec::new() };
        let mut defined: Vec<Sym64<LE>> = file.table(section).filter(has_address).collect();
        defined.sort_unstable_by_key(|entry| entry.st_value.get(LE));
        for aliases in defined.chunk_by_mut(|a, b| a.st_value.get(LE) == b.st_value.get(LE)) {
            aliases.sort_by_cached_key(|entry| this.merit(entry));
        }
        defined.shrink_to_fit();
        this.defined = defined;
        Some(this)
    }

    /// Prefers the name that a programmer would write: `memcpy` to its resolver's, `malloc` to `__libc_malloc`.
    fn merit(&self, entry: &Sym64<LE>) -> impl Ord + use<> {
        let name = self.name(entry);
        (
            entry.st_type() == elf::STT_GNU_IFUNC,
            entry.st_size.get(LE) > 0,
            name.map(|name| Reverse(name.bytes().take_while(|&byte| byte == b'_').count())),
            entry.st_bind() == elf::STB_GLOBAL,
            name.map(|name| Reverse(name.len())),
        )
    }

    pub fn name(&self, entry: &Sym64<LE>) -> Option<&str> {
        name_at(&self.strings, entry.st_name.get(LE).into())?.split('@').next()
    }

    fn symbol(&self, entry: &Sym64<LE>) -> Option<Symbol<'_>> {
        let kind = if entry.st_type() == elf::STT_OBJECT { SymbolKind::Data } else { SymbolKind::Function };
        Some(Symbol { name: self.name(entry)?, range: extent(entry), kind })
    }

    /// The symbol that holds an address, or else one of no size that starts there.
    pub fn at(&self, at: FileAddr) -> Option<Symbol<'_>> {
        let after = self.defined.partition_point(|entry| entry.st_value.get(LE) <= at.0);
        let mut near = self.defined[..after].iter().rev().take(LOOK_BACK);
        let holder = near.clone().find(|entry| extent(entry).contains(&at));
        self.symbol(holder.or_else(|| near.find(|entry| extent(entry).start == at))?)
    }

    pub fn iter(&self) -> impl Iterator<Item = Symbol<'_>> {
        self.defined.iter().filter_map(|entry| self.symbol(entry))
    }
}

fn extent(entry: &Sym64<LE>) -> Range<FileAddr> {
    range(entry.st_value.get(LE), entry.st_size.get(LE))
}

/// A function or a data object that this file defines.
pub(crate) fn has_address(entry: &Sym64<LE>) -> bool {
    matches!(entry.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_OBJECT)
        && !matches!(entry.st_shndx.get(LE), elf::SHN_UNDEF | elf::SHN_ABS)
}
