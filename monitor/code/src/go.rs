//! Go's own table of functions, lines and frame sizes (`pclntab`, Go 1.18 and later), which stripping leaves in place.
//!
//! It reaches tens of megabytes, so only the function index stays in memory, and the names once they are asked for.

use std::ops::Range;
use std::sync::OnceLock;

use gimli::{EndianSlice, LittleEndian, Reader};
use racewatch_model::FileAddr;

use crate::elf::{Elf, range};
use crate::linkage::pointer_at;
use crate::source::{MAX_NAME_BYTES, name_at, u32_at, u64_at};
use crate::symbols::{Symbol, SymbolKind};

const HEADER_BYTES: u64 = 72;
const MAGIC_1_18: u32 = 0xffff_fff0;
const MAGIC_1_20: u32 = 0xffff_fff1;
/// Follows the magic number: two bytes of padding, the instruction size quantum and the pointer size.
const ARCHITECTURE: [u8; 4] = [0, 0, 1, 8];
const SEARCH_STEP: u64 = 1 << 20;
/// Where the start of Go's code is noted: in the table's header, and in the runtime's `moduledata`.
const TEXT_IN_HEADER: u64 = 24;
const TEXT_IN_MODULE: u64 = 176;

// Offsets in the runtime's `_func` record.
const NAME: usize = 4;
const FRAME_SIZES: usize = 16;
const FILES: usize = 20;
const LINES: usize = 24;
const UNIT: usize = 32;
const FLAGS_1_18: usize = 37;
const FLAGS_1_20: usize = 41;
const RECORD_BYTES: u64 = 44;

const FLAG_OUTERMOST: u8 = 1;
const FLAG_SWITCHES_STACK: u8 = 2;

pub(crate) struct GoTable {
    text: u64,
    flags_at: usize,
    // The addresses of the sub-tables, which lie in this order.
    names_at: u64,
    units_at: u64,
    files_at: u64,
    values_at: u64,
    records_at: u64,
    /// For each function, its offset from `text` and its record's from `records_at`; then the end of the last one.
    index: Vec<(u32, u32)>,
    names: OnceLock<Vec<u8>>,
}

pub(crate) struct GoFunction<'a> {
    table: &'a GoTable,
    pub range: Range<FileAddr>,
    record_at: u64,
}

impl GoTable {
    pub fn find(file: &Elf) -> Option<Self> {
        match file.section(".gopclntab").or_else(|| file.section(".data.rel.ro.gopclntab")) {
            Some(section) => Self::parse(file, section.address),
            None => Self::search(file),
        }
    }

    /// An external linker merges the table into another section.
    fn search(file: &Elf) -> Option<Self> {
        let section = file.section(".data.rel.ro")?;
        let starts = (section.address..section.address.checked_add(section.size)?).step_by(SEARCH_STEP as usize);
        let pieces = starts.map_while(|start| Some((start, file.read(start, SEARCH_STEP)?)));
        let headers = pieces.flat_map(|(start, bytes)| {
            let found = (0..bytes.len()).step_by(8).filter(|&at| flags_offset(&bytes[at..]).is_some());
            found.map(|at| start.wrapping_add(at as u64)).collect::<Vec<_>>()
        });
        headers.take(16).find_map(|at| Self::parse(file, at))
    }

    fn parse(file: &Elf, at: u64) -> Option<Self> {
        let header = file.read(at, HEADER_BYTES)?;
        let flags_at = flags_offset(&header)?;
        let table_at = |field: usize| at.checked_add(u64_at(&header, 32 + 8 * field)?);
        let records_at = table_at(4)?;
        let index = file.read(records_at, u64_at(&header, 8)?.checked_add(1)?.checked_mul(8)?)?;
        let index: Vec<_> = index.chunks(8).filter_map(|pair| u32_at(pair, 0).zip(u32_at(pair, 4))).collect();
        if index.len() < 2 || !index.is_sorted_by_key(|entry| entry.0) {
            return None;
        }
        let in_module = || pointer_at(file, file.section(".go.module")?.address.checked_add(TEXT_IN_MODULE)?);
        Some(Self {
            text: pointer_at(file, at.checked_add(TEXT_IN_HEADER)?).or_else(in_module)?,
            flags_at,
            names_at: table_at(0)?,
            units_at: table_at(1)?,
            files_at: table_at(2)?,
            values_at: table_at(3)?,
            records_at,
            index,
            names: OnceLock::new(),
        })
    }

    fn function(&self, position: usize) -> Option<GoFunction<'_>> {
        let (&(start, record), &(end, _)) = self.index.get(position).zip(self.index.get(position + 1))?;
        Some(GoFunction {
            table: self,
            range: range(self.text.checked_add(start.into())?, (end - start).into()),
            record_at: self.records_at.checked_add(record.into())?,
        })
    }

    pub fn functions(&self) -> impl Iterator<Item = GoFunction<'_>> {
        (0..).map_while(|position| self.function(position))
    }

    pub fn function_at(&self, at: FileAddr) -> Option<GoFunction<'_>> {
        let offset = u32::try_from(at.0.checked_sub(self.text)?).ok()?;
        self.function(self.index.partition_point(|entry| entry.0 <= offset).checked_sub(1)?)
    }
}

/// Recognises a header, and tells where that version keeps a function's flags.
fn flags_offset(header: &[u8]) -> Option<usize> {
    let offset = match u32_at(header, 0)? {
        MAGIC_1_18 => FLAGS_1_18,
        MAGIC_1_20 => FLAGS_1_20,
        _ => return None,
    };
    header[4..].starts_with(&ARCHITECTURE).then_some(offset)
}

impl<'a> GoFunction<'a> {
    fn record(&self, file: &Elf) -> Option<Vec<u8>> {
        file.read(self.record_at, RECORD_BYTES)
    }

    pub fn symbol(&self, file: &Elf) -> Option<Symbol<'a>> {
        let GoTable { names_at, units_at, names, .. } = self.table;
        let names = names.get_or_init(|| file.read(*names_at, units_at.saturating_sub(*names_at)).unwrap_or_default());
        let name = name_at(names, u32_at(&self.record(file)?, NAME)?.into())?;
        Some(Symbol { name, range: self.range.clone(), kind: SymbolKind::Function })
    }

    pub fn line(&self, file: &Elf, at: FileAddr) -> Option<(String, u32)> {
        let record = self.record(file)?;
        let number = u64::from(u32_at(&record, UNIT)?) + u64::from(self.value(file, &record, FILES, at)?);
        let path = u32_at(&file.read(self.table.units_at.checked_add(4 * number)?, 4)?, 0)?;
        let path = file.read(self.table.files_at.checked_add(path.into())?, MAX_NAME_BYTES as u64)?;
        Some((name_at(&path, 0)?.to_owned(), self.value(file, &record, LINES, at)?))
    }

    /// The distance from the stack pointer to the return address; `None` where a stack trace ends.
    pub fn frame_size(&self, file: &Elf, at: FileAddr) -> Option<u32> {
        let record = self.record(file)?;
        if record.get(self.table.flags_at)? & (FLAG_OUTERMOST | FLAG_SWITCHES_STACK) != 0 {
            return None;
        }
        self.value(file, &record, FRAME_SIZES, at)
    }

    /// Looks `at` up in a run-length table: pairs of a zigzag change of value and a length of code.
    fn value(&self, file: &Elf, record: &[u8], field: usize, at: FileAddr) -> Option<u32> {
        let offset = u32_at(record, field).filter(|&offset| offset != 0)?;
        let mut ahead = at.0.checked_sub(self.range.start.0)?;
        // A pair covers at least one byte of code and takes at most ten.
        let len = (ahead.min(crate::decode::MAX_FUNCTION_BYTES as u64) + 1) * 10;
        let bytes = file.read(self.table.values_at.checked_add(offset.into())?, len)?;
        let mut pairs = EndianSlice::new(&bytes, LittleEndian);
        let mut value = -1i32;
        loop {
            let change = pairs.read_uleb128().ok()? as u32;
            if change == 0 && pairs.len() + 1 < bytes.len() {
                return None;
            }
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            match ahead.checked_sub(pairs.read_uleb128().ok()?) {
                Some(rest) => ahead = rest,
                None => return value.try_into().ok(),
            }
        }
    }
}
