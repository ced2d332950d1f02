//! Reads the DWARF sections of an ELF file, within the module's memory allowance.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use gimli::{
    Abbreviations, DebugAbbrev, DebugAbbrevOffset, Dwarf, DwarfPackage, LittleEndian, Section, SectionId, UnitHeader,
};
use racewatch_code::Image;

use super::Reader;
use crate::limits::Ledger;
use crate::locate::Locator;

/// About what parsed abbreviations take in memory, for each byte in the file.
const ABBREVIATION_GROWTH: u64 = 8;

pub(super) struct File {
    image: Arc<Image>,
    /// Without location lists, which are large and serve one kind of question.
    pub dwarf: Arc<Dwarf<Reader>>,
    locations: OnceLock<Option<Dwarf<Reader>>>,
    /// By offset. Each table is cut off where the next starts, so that parsing them all takes linear time.
    abbreviations: BTreeMap<usize, OnceLock<Option<Arc<Abbreviations>>>>,
}

impl File {
    pub fn load(image: Arc<Image>, supplement: Option<&File>, ledger: &Ledger) -> Option<Self> {
        let mut dwarf = load(&image, ledger, |id| (is_used(id) && !is_location_list(id)).then(|| id.name()))?;
        dwarf.sup = supplement.map(|file| file.dwarf.clone());
        let mut file =
            Self { image, dwarf: Arc::new(dwarf), locations: OnceLock::new(), abbreviations: BTreeMap::new() };
        file.abbreviations = file.headers(ledger).map(|unit| (unit.debug_abbrev_offset().0, OnceLock::new())).collect();
        Some(file)
    }

    pub fn headers(&self, ledger: &Ledger) -> impl Iterator<Item = UnitHeader<Reader>> {
        let headers = self.dwarf.units().chain(self.dwarf.type_units());
        let headers = headers.map_while(|header| header.inspect_err(|_| malformed(ledger)).ok());
        headers.take(ledger.room_for::<super::Slot>() + 1)
    }

    pub fn unit(&self, header: &UnitHeader<Reader>, ledger: &Ledger) -> Option<gimli::Unit<Reader>> {
        let abbreviations = self.abbreviations_at(header.debug_abbrev_offset().0, ledger)?;
        ledger.charge(size_of::<gimli::Unit<Reader>>() as u64)?;
        let unit = gimli::Unit::new_with_abbreviations(&self.dwarf, header.clone(), abbreviations);
        let unit = unit.inspect_err(|_| malformed(ledger)).ok()?;
        ledger.charge(unit.line_program.as_ref().map_or(0, |program| program.header().header_length() as u64))?;
        Some(unit)
    }

    fn abbreviations_at(&self, start: usize, ledger: &Ledger) -> Option<Arc<Abbreviations>> {
        let parse = || {
            let section = self.dwarf.debug_abbrev.reader();
            let next = self.abbreviations.range(start..).nth(1).map_or(usize::MAX, |(next, _)| *next);
            let table = start.min(section.len())..next.min(section.len());
            ledger.charge(table.len() as u64 * ABBREVIATION_GROWTH)?;
            let parsed = DebugAbbrev::from(section.range(table)).abbreviations(DebugAbbrevOffset(0));
            parsed.inspect_err(|_| malformed(ledger)).ok().map(Arc::new)
        };
        self.abbreviations.get(&start)?.get_or_init(parse).clone()
    }

    /// Sections enough to read location lists.
    pub fn locations(&self, ledger: &Ledger) -> Option<&Dwarf<Reader>> {
        let load = || {
            let mut dwarf = load(&self.image, ledger, |id| is_location_list(id).then(|| id.name()))?;
            dwarf.debug_addr = self.dwarf.debug_addr.clone();
            Some(dwarf)
        };
        self.locations.get_or_init(load).as_ref()
    }
}

/// Finds the units that `-gsplit-dwarf` left outside the binary: in its `.dwp` package, else in `.dwo` files.
pub(super) struct Split {
    locator: Arc<Locator>,
    package: OnceLock<Option<DwarfPackage<Reader>>>,
}

impl Split {
    pub fn new(locator: Arc<Locator>) -> Self {
        Self { locator, package: OnceLock::new() }
    }

    pub fn unit(
        &self,
        parent: &Dwarf<Reader>,
        skeleton: &gimli::Unit<Reader>,
        ledger: &Ledger,
    ) -> Option<(Dwarf<Reader>, gimli::Unit<Reader>)> {
        let id = skeleton.dwo_id?;
        let verified = |dwarf: Dwarf<Reader>| {
            let is_code = |header: &UnitHeader<Reader>| !matches!(header.type_(), gimli::UnitType::SplitType { .. });
            let header = dwarf.units().map_while(Result::ok).find(is_code)?;
            let mut unit = dwarf.unit(header).ok().filter(|unit| unit.dwo_id == Some(id))?;
            unit.copy_relocated_attributes(skeleton);
            Some((dwarf, unit))
        };
        let packaged = self.package(ledger).and_then(|package| package.find_cu(id, parent).ok()?);
        let found = packaged.and_then(verified).or_else(|| {
            let name = parent.attr_string(skeleton, skeleton.dwo_name().ok()??).ok()?;
            let folder = crate::names::from_bytes(skeleton.comp_dir.as_deref().unwrap_or_default());
            let path = Path::new(&folder).join(crate::names::from_bytes(&name));
            self.locator.split_files(&path).find_map(|image| {
                let mut dwarf = load(&image, ledger, SectionId::dwo_name)?;
                dwarf.make_dwo(parent);
                verified(dwarf)
            })
        });
        if found.is_none() {
            ledger.note("its split debug info (.dwo or .dwp) is missing, so types and inlined frames are too");
        }
        found
    }

    fn package(&self, ledger: &Ledger) -> Option<&DwarfPackage<Reader>> {
        let load = || {
            let image = self.locator.package()?;
            let section = |id| read(&image, SectionId::dwo_name(id), ledger).ok_or(gimli::Error::Io);
            DwarfPackage::load(section, empty()).ok()
        };
        self.package.get_or_init(load).as_ref()
    }
}

fn is_used(id: SectionId) -> bool {
    !matches!(id, SectionId::DebugMacinfo | SectionId::DebugMacro | SectionId::DebugNames)
}

fn is_location_list(id: SectionId) -> bool {
    matches!(id, SectionId::DebugLoc | SectionId::DebugLocLists)
}

fn empty() -> Reader {
    Reader::new(Arc::default(), LittleEndian)
}

fn load(image: &Image, ledger: &Ledger, name: impl Fn(SectionId) -> Option<&'static str>) -> Option<Dwarf<Reader>> {
    Dwarf::load(|id| read(image, name(id), ledger).ok_or(())).ok()
}

/// A section that is absent or not asked for is empty; one that cannot be had is `None`.
fn read(image: &Image, name: Option<&str>, ledger: &Ledger) -> Option<Reader> {
    let Some((name, size)) = name.and_then(|name| Some((name, image.section_size(name)?))) else {
        return Some(empty());
    };
    ledger.charge(size)?;
    let section = image.section(name);
    if section.is_none() {
        ledger.note(format!("its section {name} is damaged or too large, so symbols stand in for it"));
    }
    section.map(|(_, bytes)| Reader::new(bytes, LittleEndian))
}

pub(super) fn malformed(ledger: &Ledger) {
    ledger.note("some of its debug info is malformed and was left out");
}
