//! One compilation unit, and the indexes of its entries.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, DebuggingInformationEntry, DwTag, Dwarf, UnitOffset, UnitRef, constants as dw};

use super::lines::Lines;
use super::sections::malformed;
use super::{DebugInfo, Die, RangeTable, Reader, Slot};
use crate::Language;
use crate::limits::Fuel;

/// Compilers write about twenty at most. Attributes may take no bytes, so their number needs a bound of its own.
const MAX_ATTRIBUTES: usize = 64;

pub(super) struct Parsed {
    /// The unit in the debug file. It has the line table, even when it is only the skeleton of a split unit.
    own: (Arc<Dwarf<Reader>>, gimli::Unit<Reader>),
    split: Option<(Dwarf<Reader>, gimli::Unit<Reader>)>,
    lines: OnceLock<Lines>,
    functions: OnceLock<RangeTable<UnitOffset>>,
    /// Ordered by address.
    globals: OnceLock<Vec<(u64, UnitOffset)>>,
    /// Ordered by the hash of the name.
    types: OnceLock<Vec<(u64, UnitOffset)>>,
    /// Each named entry's enclosing namespace, type or function.
    parents: OnceLock<Vec<(UnitOffset, UnitOffset)>>,
}

impl Parsed {
    pub fn new(info: &DebugInfo, slot: &Slot) -> Option<Self> {
        let file = &info.files[slot.file];
        let unit = file.unit(&slot.header, &info.ledger)?;
        Some(Self {
            split: info.split.unit(&file.dwarf, &unit, &info.ledger),
            own: (file.dwarf.clone(), unit),
            lines: OnceLock::new(),
            functions: OnceLock::new(),
            globals: OnceLock::new(),
            types: OnceLock::new(),
            parents: OnceLock::new(),
        })
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Unit<'a> {
    pub(super) info: &'a DebugInfo,
    pub(super) slot: usize,
    parsed: &'a Parsed,
}

impl<'a> Unit<'a> {
    pub(super) fn new(info: &'a DebugInfo, slot: usize, parsed: &'a Parsed) -> Self {
        Self { info, slot, parsed }
    }

    fn own(self) -> UnitRef<'a, Reader> {
        self.parsed.own.1.unit_ref(&self.parsed.own.0)
    }

    /// The unit that has the entries.
    pub(super) fn raw(self) -> UnitRef<'a, Reader> {
        self.parsed.split.as_ref().map_or(self.own(), |(dwarf, unit)| unit.unit_ref(dwarf))
    }

    pub(super) fn with_locations(self) -> Option<UnitRef<'a, Reader>> {
        if self.parsed.split.is_some() {
            return Some(self.raw());
        }
        let file = &self.info.files[self.info.slots[self.slot].file];
        Some(self.parsed.own.1.unit_ref(file.locations(&self.info.ledger)?))
    }

    pub(super) fn die(self, offset: UnitOffset) -> Option<Die<'a>> {
        let entry = self.raw().entry(offset).ok().filter(|entry| entry.attrs.len() <= MAX_ATTRIBUTES)?;
        Some(Die::new(self, entry))
    }

    /// The entry that an attribute of this unit refers to.
    pub(super) fn follow(self, reference: AttributeValue<Reader>) -> Option<Die<'a>> {
        let (file, offset) = match reference {
            AttributeValue::UnitRef(offset) => return self.die(offset),
            AttributeValue::DebugInfoRef(offset) if self.parsed.split.is_some() => {
                return self.die(offset.to_unit_offset(&self.raw().header)?);
            }
            AttributeValue::DebugTypesRef(signature) => {
                let (slot, offset) = self.info.signatures.get(&signature)?;
                return self.info.unit(*slot)?.die(*offset);
            }
            AttributeValue::DebugInfoRef(offset) => (self.info.slots[self.slot].file, offset),
            AttributeValue::DebugInfoRefSup(offset) => (1, offset),
            _ => return None,
        };
        let unit = self.info.unit(self.info.slot_at(file, offset.0)?)?;
        unit.die(offset.to_unit_offset(&unit.raw().header)?)
    }

    /// Visits the entry at `from` and all below it, in order. Only entries whose tag is `wanted` get their attributes.
    pub(super) fn walk(
        self,
        from: UnitOffset,
        fuel: &Fuel,
        wanted: impl Fn(DwTag) -> bool,
        mut visit: impl FnMut(Die<'a>),
    ) -> Option<()> {
        let unit = self.raw().unit;
        let mut walk = || -> gimli::Result<Option<()>> {
            let mut entries = unit.entries_raw(Some(from))?;
            while !entries.is_empty() && (entries.next_offset() == from || entries.next_depth() > 0) {
                let (offset, depth) = (entries.next_offset(), entries.next_depth());
                let abbreviation = entries.read_abbreviation()?;
                let specs = abbreviation.map_or(&[][..], |abbreviation| abbreviation.attributes());
                if specs.len() > MAX_ATTRIBUTES || fuel.burn(1).is_none() {
                    return Ok(None);
                }
                let Some(abbreviation) = abbreviation else { continue };
                let (tag, has_children, mut attrs) = (abbreviation.tag(), abbreviation.has_children(), Vec::new());
                if wanted(tag) {
                    entries.read_attributes(specs, &mut attrs)?;
                } else {
                    entries.skip_attributes(specs)?;
                }
                visit(Die::new(self, DebuggingInformationEntry { tag, has_children, attrs, offset, depth }));
            }
            Ok(Some(()))
        };
        walk().inspect_err(|_| malformed(&self.info.ledger)).ok()?
    }

    /// Visits every entry whose tag is `wanted`.
    pub fn each(self, wanted: impl Fn(DwTag) -> bool, mut visit: impl FnMut(Die<'a>, &Fuel)) {
        let fuel = self.fuel();
        self.walk(self.raw().header.root_offset(), &fuel, &wanted, |die| {
            if wanted(die.tag()) {
                visit(die, &fuel);
            }
        });
    }

    fn fuel(self) -> Fuel {
        Fuel::for_bytes(self.raw().header.unit_length())
    }

    pub fn version(self) -> u16 {
        self.raw().header.version()
    }

    pub fn language(self) -> Language {
        let root = self.die(self.raw().header.root_offset());
        let Some(AttributeValue::Language(language)) = root.and_then(|root| root.own(dw::DW_AT_language)) else {
            return Language::Unknown;
        };
        match language {
            dw::DW_LANG_C89 | dw::DW_LANG_C | dw::DW_LANG_C99 | dw::DW_LANG_C11 | dw::DW_LANG_C17 => Language::C,
            dw::DW_LANG_Rust => Language::Rust,
            dw::DW_LANG_Go => Language::Go,
            _ if language.static_string().is_some_and(|name| name.starts_with("DW_LANG_C_plus_plus")) => Language::Cpp,
            _ => Language::Unknown,
        }
    }

    /// The major version of GCC, if it made this unit.
    pub fn gcc_version(self) -> Option<u32> {
        let producer = self.die(self.raw().header.root_offset())?.producer()?;
        producer.strip_prefix("GNU ")?.split(' ').nth(1)?.split_once('.')?.0.parse().ok()
    }

    pub fn lines(self) -> &'a Lines {
        self.parsed.lines.get_or_init(|| Lines::new(self.own(), &self.info.ledger))
    }

    /// How many columns lie between the start of its statement and the place that the instruction is given.
    pub fn room_before(self, address: u64) -> Option<usize> {
        // The table's charge bounds the size of its program.
        self.lines().at(address).and_then(|_| super::lines::room_before(self.own(), address))
    }

    /// The path of one of the line table's files.
    pub fn file(self, index: u64) -> Option<String> {
        super::lines::path(self.own(), index)
    }

    pub fn file_count(self) -> u64 {
        self.own().line_program.as_ref().map_or(0, |program| program.header().file_names().len() as u64)
    }

    pub fn function_at(self, address: u64) -> Option<Die<'a>> {
        let functions = self.parsed.functions.get_or_init(|| {
            let mut ranges = Vec::new();
            self.each(
                |tag| tag == dw::DW_TAG_subprogram,
                |die, fuel| ranges.extend(die.ranges(fuel).into_iter().map(|range| (range, die.offset()))),
            );
            RangeTable::new(ranges, &self.info.ledger)
        });
        self.die(*functions.get(address)?)
    }

    fn global_table(self) -> &'a [(u64, UnitOffset)] {
        self.parsed.globals.get_or_init(|| {
            self.index(
                |tag| tag == dw::DW_TAG_variable,
                |die| die.static_pieces().iter().filter_map(|piece| piece.address()).collect(),
            )
        })
    }

    /// The variables with a fixed address. One that the optimiser took apart comes once for each part.
    pub fn globals(self) -> impl Iterator<Item = Die<'a>> {
        self.global_table().iter().filter_map(move |(_, offset)| self.die(*offset))
    }

    pub(super) fn global_below(self, address: u64) -> Option<(u64, Die<'a>)> {
        let table = self.global_table();
        let (start, offset) = table[..table.partition_point(|(start, _)| *start <= address)].last()?;
        Some((*start, self.die(*offset)?))
    }

    /// The records and typedefs defined here whose name, up to any generic arguments, is that of `name`.
    pub fn types_named(self, name: &str) -> impl Iterator<Item = Die<'a>> + use<'a> {
        let table = self.parsed.types.get_or_init(|| {
            self.index(
                |tag| is_record(tag) || tag == dw::DW_TAG_typedef,
                |die| die.name().filter(|_| !die.is_declaration()).map(|name| stem_hash(&name)).into_iter().collect(),
            )
        });
        let hash = stem_hash(name);
        let matching = table[table.partition_point(|(other, _)| *other < hash)..].iter();
        matching.take_while(move |(other, _)| *other == hash).filter_map(move |(_, offset)| self.die(*offset))
    }

    fn index(self, wanted: impl Fn(DwTag) -> bool, keys: impl Fn(&Die<'a>) -> Vec<u64>) -> Vec<(u64, UnitOffset)> {
        let mut table = Vec::new();
        self.each(wanted, |die, _| table.extend(keys(&die).into_iter().map(|key| (key, die.offset()))));
        table.sort_unstable();
        self.info.ledger.keep(table)
    }

    pub(super) fn parent(self, offset: UnitOffset) -> Option<Die<'a>> {
        let table = self.parsed.parents.get_or_init(|| {
            let mut table = Vec::new();
            let mut open: Vec<(isize, UnitOffset)> = Vec::new();
            let visit = |die: Die<'a>| {
                open.truncate(open.partition_point(|(depth, _)| *depth < die.depth()));
                let is_scope =
                    is_record(die.tag()) || matches!(die.tag(), dw::DW_TAG_namespace | dw::DW_TAG_subprogram);
                if is_scope || matches!(die.tag(), dw::DW_TAG_variable | dw::DW_TAG_member | dw::DW_TAG_typedef) {
                    table.extend(open.last().map(|(_, parent)| (die.offset(), *parent)));
                }
                if is_scope {
                    open.push((die.depth(), die.offset()));
                }
            };
            self.walk(self.raw().header.root_offset(), &self.fuel(), |_| false, visit);
            self.info.ledger.keep(table)
        });
        self.die(table[table.binary_search_by_key(&offset, |(child, _)| *child).ok()?].1)
    }
}

pub(super) fn is_record(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_structure_type | dw::DW_TAG_class_type | dw::DW_TAG_union_type)
}

fn stem_hash(name: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(name.split('<').next())
}
