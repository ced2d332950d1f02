//! One debugging information entry, with the references between entries followed.

use std::ops::Range;

use gimli::{AttributeValue, DebuggingInformationEntry, DwAt, DwTag, UnitOffset, constants as dw};

use super::{Reader, Unit, is_linked};
use crate::limits::Fuel;
use crate::{Language, names};

/// Bounds chains of references, which may be circular in a hostile file.
const MAX_ORIGINS: usize = 8;
const MAX_SCOPES: usize = 32;

#[derive(Clone)]
pub(crate) struct Die<'a> {
    pub unit: Unit<'a>,
    entry: DebuggingInformationEntry<Reader>,
}

impl PartialEq for Die<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl<'a> Die<'a> {
    pub(super) fn new(unit: Unit<'a>, entry: DebuggingInformationEntry<Reader>) -> Self {
        Self { unit, entry }
    }

    pub fn id(&self) -> (usize, UnitOffset) {
        (self.unit.slot, self.entry.offset)
    }

    pub fn tag(&self) -> DwTag {
        self.entry.tag
    }

    pub fn is_record(&self) -> bool {
        super::unit::is_record(self.tag())
    }

    pub(super) fn offset(&self) -> UnitOffset {
        self.entry.offset
    }

    /// How far below the start of a walk this entry is.
    pub(super) fn depth(&self) -> isize {
        self.entry.depth
    }

    /// An attribute of this very entry, not of one that it completes.
    pub(super) fn own(&self, name: DwAt) -> Option<AttributeValue<Reader>> {
        self.entry.attr_value(name)
    }

    pub fn has(&self, name: DwAt) -> bool {
        self.entry.attr(name).is_some_and(|attribute| attribute.value() != AttributeValue::Flag(false))
    }

    pub fn number(&self, name: DwAt) -> Option<u64> {
        self.entry.attr(name)?.udata_value()
    }

    pub fn signed(&self, name: DwAt) -> Option<i64> {
        self.number(name).map(u64::cast_signed).or_else(|| self.entry.attr(name)?.sdata_value())
    }

    pub fn is_declaration(&self) -> bool {
        self.has(dw::DW_AT_declaration)
    }

    pub fn reference(&self, name: DwAt) -> Option<Self> {
        self.unit.follow(self.own(name)?)
    }

    /// The abstract entry of which this is an instance, or the declaration that it defines.
    pub fn origin(&self) -> Option<Self> {
        self.reference(dw::DW_AT_abstract_origin).or_else(|| self.reference(dw::DW_AT_specification))
    }

    fn inherited<T>(&self, get: impl Fn(&Self) -> Option<T>) -> Option<T> {
        let origins = || std::iter::successors(self.origin(), Self::origin).take(MAX_ORIGINS);
        get(self).or_else(|| origins().find_map(|origin| get(&origin)))
    }

    fn text(&self, name: DwAt) -> Option<String> {
        self.inherited(|die| super::text(die.unit.raw(), die.own(name)?))
    }

    pub fn name(&self) -> Option<String> {
        self.text(dw::DW_AT_name).filter(|name| !name.is_empty())
    }

    pub fn producer(&self) -> Option<String> {
        self.text(dw::DW_AT_producer)
    }

    pub fn linkage_name(&self) -> Option<String> {
        self.text(dw::DW_AT_linkage_name).or_else(|| self.text(dw::DW_AT_MIPS_linkage_name))
    }

    pub fn type_of(&self) -> Option<Self> {
        self.inherited(|die| die.reference(dw::DW_AT_type))
    }

    pub fn scope(&self) -> Option<Self> {
        let declaration = std::iter::successors(Some(self.clone()), Self::origin).take(MAX_ORIGINS).last()?;
        let scope = declaration.unit.parent(declaration.offset())?;
        Some(scope.reference(dw::DW_AT_signature).unwrap_or(scope))
    }

    /// The name after those of the namespaces, types and functions around it. Anonymous ones are left out.
    pub fn qualified_name(&self) -> Option<String> {
        let scopes = std::iter::successors(self.scope(), Self::scope).take(MAX_SCOPES);
        let mut path: Vec<String> = std::iter::once(self.name()?).chain(scopes.filter_map(|s| s.name())).collect();
        path.reverse();
        Some(names::printable(&path.join("::")))
    }

    pub fn function_name(&self) -> Option<String> {
        // In C a linkage name is an assembler alias, such as `__GI_getaddrinfo`.
        let mangled = self.linkage_name().filter(|symbol| names::language(symbol) != Language::Unknown);
        mangled.map(|symbol| names::demangle(&symbol)).or_else(|| self.qualified_name())
    }

    /// The entries directly below this one whose tag is `wanted`; `None` if they cannot all be read.
    pub fn children(&self, fuel: &Fuel, wanted: impl Fn(DwTag) -> bool) -> Option<Vec<Self>> {
        let mut children = Vec::new();
        self.unit.walk(self.offset(), fuel, &wanted, |die| {
            if die.depth() == 1 && wanted(die.tag()) && fuel.burn(16).is_some() {
                children.push(die);
            }
        })?;
        Some(children)
    }

    /// The code of a function or block. A function's entry is at the start of the first range.
    pub fn ranges(&self, fuel: &Fuel) -> Vec<Range<u64>> {
        let ranges = self.unit.raw().die_ranges(&self.entry).unwrap_or_default();
        let ranges = ranges.map_while(|range| fuel.burn(1).and(range.ok()));
        ranges.map(|range| range.begin..range.end).filter(is_linked).collect()
    }

    /// The file and line of the call that this inlined instance replaced.
    pub fn call_site(&self) -> (Option<String>, Option<u32>) {
        let file = self.number(dw::DW_AT_call_file).and_then(|index| self.unit.file(index));
        (file, self.number(dw::DW_AT_call_line).and_then(|line| line.try_into().ok()).filter(|line| *line != 0))
    }

    /// A record's definition, which may be in another unit when this entry only declares it.
    pub fn definition(&self, fuel: &Fuel) -> Option<Self> {
        if let Some(definition) = self.reference(dw::DW_AT_signature) {
            return Some(definition);
        }
        if !self.is_declaration() {
            return Some(self.clone());
        }
        let (name, qualified) = (self.name()?, self.qualified_name());
        let candidates = self.unit.info.units().map_while(|unit| fuel.burn(1).map(|()| unit.types_named(&name)));
        candidates.flatten().take_while(|_| fuel.burn(16).is_some()).find(|other| {
            other.is_record() && other.name().as_ref() == Some(&name) && other.qualified_name() == qualified
        })
    }
}
