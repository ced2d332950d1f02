//! A module's DWARF. Only the unit headers are read up front; a unit, and each of its tables, is parsed on first use.

mod die;
mod lines;
mod location;
mod scopes;
mod sections;
mod unit;

use std::collections::HashMap;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use gimli::{AttributeValue, DebugTypeSignature, Section, SectionId, UnitOffset, UnitRef, UnitType};
use racewatch_code::Image;

pub(crate) use self::die::Die;
pub(crate) use self::location::{Base, Depth, Piece};
pub(crate) use self::scopes::Local;
use self::sections::{File, Split};
pub(crate) use self::unit::Unit;
use crate::limits::Ledger;
use crate::locate::Locator;
use crate::names;

type Reader = gimli::EndianArcSlice<gimli::LittleEndian>;

pub(crate) struct DebugInfo {
    /// The debug file, then the supplementary file into which dwz moved what several files share.
    files: Vec<File>,
    /// Ordered by `Slot::key`.
    slots: Vec<Slot>,
    signatures: HashMap<DebugTypeSignature, (usize, UnitOffset)>,
    /// Which slot has the code, by `.debug_aranges`.
    listed: OnceLock<RangeTable<usize>>,
    /// The same for the units that `.debug_aranges` leaves out, which must be opened to learn it.
    unlisted: OnceLock<RangeTable<usize>>,
    split: Split,
    ledger: Arc<Ledger>,
}

struct Slot {
    file: usize,
    header: gimli::UnitHeader<Reader>,
    unit: OnceLock<Option<Box<unit::Parsed>>>,
}

impl Slot {
    fn key(&self) -> (usize, bool, usize) {
        (self.file, self.header.section() == SectionId::DebugTypes, self.header.offset().0)
    }
}

impl DebugInfo {
    pub fn load(image: Arc<Image>, locator: Arc<Locator>, ledger: Arc<Ledger>) -> Option<Self> {
        let supplement = locator.supplement(&image).and_then(|image| File::load(image, None, &ledger));
        let main = File::load(image, supplement.as_ref(), &ledger)?;
        let files: Vec<File> = std::iter::once(main).chain(supplement).collect();
        let mut slots = Vec::new();
        for (index, file) in files.iter().enumerate() {
            for header in file.headers(&ledger) {
                ledger.charge(size_of::<Slot>() as u64)?;
                slots.push(Slot { file: index, header, unit: OnceLock::new() });
            }
        }
        let signatures = slots.iter().enumerate().filter_map(|(index, slot)| match slot.header.type_() {
            UnitType::Type { type_signature, type_offset } => Some((type_signature, (index, type_offset))),
            _ => None,
        });
        let signatures = signatures.collect();
        let (listed, unlisted, split) = (OnceLock::new(), OnceLock::new(), Split::new(locator));
        (!slots.is_empty()).then_some(Self { files, slots, signatures, listed, unlisted, split, ledger })
    }

    fn unit(&self, index: usize) -> Option<Unit<'_>> {
        let slot = self.slots.get(index)?;
        let parsed = slot.unit.get_or_init(|| unit::Parsed::new(self, slot).map(Box::new));
        Some(Unit::new(self, index, parsed.as_deref()?))
    }

    /// Every unit, those already open first: a search that stops early has then opened the fewest.
    pub fn units(&self) -> impl Iterator<Item = Unit<'_>> {
        let (open, closed): (Vec<_>, Vec<_>) = (0..self.slots.len()).partition(|&i| self.slots[i].unit.get().is_some());
        open.into_iter().chain(closed).filter_map(|index| self.unit(index))
    }

    fn slot_at(&self, file: usize, offset: usize) -> Option<usize> {
        let index = self.slots.partition_point(|slot| slot.key() <= (file, false, offset)).checked_sub(1)?;
        (self.slots[index].file == file).then_some(index)
    }

    /// The unit that holds the code at `address`.
    pub fn unit_at(&self, address: u64) -> Option<Unit<'_>> {
        let listed = self.listed.get_or_init(|| RangeTable::new(self.listed_ranges(), &self.ledger));
        let unlisted = || self.unlisted.get_or_init(|| RangeTable::new(self.unlisted_ranges(listed), &self.ledger));
        self.unit(*listed.get(address).or_else(|| unlisted().get(address))?)
    }

    fn listed_ranges(&self) -> impl Iterator<Item = (Range<u64>, usize)> {
        let headers = self.files[0].dwarf.debug_aranges.headers().map_while(Result::ok);
        headers.filter_map(|header| Some((self.slot_at(0, header.debug_info_offset().0)?, header))).flat_map(
            |(slot, header)| {
                let ranges = header.entries().map_while(Result::ok).map(|entry| entry.range());
                ranges.map(move |range| (range.begin..range.end, slot))
            },
        )
    }

    fn unlisted_ranges(&self, listed: &RangeTable<usize>) -> impl Iterator<Item = (Range<u64>, usize)> {
        let mut wanted: Vec<bool> = self.slots.iter().map(|slot| slot.file == 0).collect();
        for (_, slot) in &listed.0 {
            wanted[*slot] = false;
        }
        let has_code = |slot: &Slot| matches!(slot.header.type_(), UnitType::Compilation | UnitType::Skeleton(_));
        let slots = self.slots.iter().enumerate().filter(move |(index, slot)| wanted[*index] && has_code(slot));
        slots.flat_map(|(index, slot)| {
            let file = &self.files[slot.file];
            let unit = file.unit(&slot.header, &self.ledger);
            let ranges = unit.and_then(|unit| file.dwarf.unit_ranges(&unit).ok()).unwrap_or_default();
            ranges.map_while(Result::ok).map(move |range| (range.begin..range.end, index))
        })
    }

    pub fn function_at(&self, address: u64) -> Option<Die<'_>> {
        self.unit_at(address)?.function_at(address)
    }

    /// The global that starts at `start` or, when no symbol gave a start, the nearest one at or below `address`.
    pub fn global_at(&self, address: u64, start: Option<u64>) -> Option<(Die<'_>, Piece)> {
        let mut nearest = self.units().filter_map(|unit| unit.global_below(address));
        let (found, variable) = match start {
            Some(start) => nearest.find(|(found, _)| *found >= start),
            None => nearest.max_by_key(|(found, _)| *found),
        }?;
        Some((variable.clone(), variable.static_pieces().into_iter().find(|piece| piece.address() == Some(found))?))
    }
}

/// Address ranges that do not overlap, each with a value.
struct RangeTable<T>(Vec<(Range<u64>, T)>);

impl<T> RangeTable<T> {
    fn new(ranges: impl IntoIterator<Item = (Range<u64>, T)>, ledger: &Ledger) -> Self {
        let ranges = ranges.into_iter().take(ledger.room_for::<(Range<u64>, T)>() + 1);
        let mut ranges: Vec<_> = ranges.filter(|(range, _)| is_linked(range)).collect();
        ranges.sort_by_key(|(range, _)| range.start);
        Self(ledger.keep(ranges))
    }

    fn get(&self, address: u64) -> Option<&T> {
        let (range, value) = self.0[..self.0.partition_point(|(range, _)| range.start <= address)].last()?;
        range.contains(&address).then_some(value)
    }
}

/// Linkers leave the debug info of the code that they drop, at address 0 or 1.
fn is_linked(range: &Range<u64>) -> bool {
    range.start > 1 && !range.is_empty()
}

/// A string attribute. gimli's own lookup would search a whole section for a terminator, each time it is asked.
fn text(unit: UnitRef<'_, Reader>, value: AttributeValue<Reader>) -> Option<String> {
    let (section, offset) = match &value {
        AttributeValue::String(inline) => (inline, 0),
        AttributeValue::DebugStrRef(offset) => (unit.dwarf.debug_str.reader(), offset.0),
        AttributeValue::DebugStrRefSup(offset) => (unit.dwarf.sup()?.debug_str.reader(), offset.0),
        AttributeValue::DebugLineStrRef(offset) => (unit.dwarf.debug_line_str.reader(), offset.0),
        AttributeValue::DebugStrOffsetsIndex(index) => {
            (unit.dwarf.debug_str.reader(), unit.string_offset(*index).ok()?.0)
        }
        _ => return None,
    };
    let bytes = section.bytes().get(offset..)?;
    let length = bytes.iter().take(names::MAX_NAME).take_while(|byte| **byte != 0).count();
    Some(names::from_bytes(&bytes[..length]))
}
