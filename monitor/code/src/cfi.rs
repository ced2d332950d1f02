//! Call frame information: finds a function's entry in `.eh_frame` or `.debug_frame`, and the row for an address.

use std::ops::Range;

use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry,
    LittleEndian, RegisterRule, UnwindContext, UnwindExpression, UnwindSection,
};
use object::elf::PT_GNU_EH_FRAME;
use racewatch_model::{FileAddr, Reg};

use crate::elf::{Elf, any_contains, range};
use crate::source::MAX_SECTION_BYTES;
use crate::unwind::{Formula, Row, Rule};

type Bytes<'a> = EndianSlice<'a, LittleEndian>;
type Entry<'a> = FrameDescriptionEntry<Bytes<'a>>;

/// Each function's start and the offset of its entry, by start.
type Index = Vec<(u64, usize)>;

#[derive(Clone, Copy)]
enum Format {
    Eh,
    Debug,
}

pub(crate) struct FrameTable {
    format: Format,
    bytes: Vec<u8>,
    bases: BaseAddresses,
    index: Index,
}

impl FrameTable {
    pub fn eh_frame(file: &Elf) -> Option<Self> {
        let header = header_index(file);
        let (address, bytes) = match (file.section(".eh_frame"), &header) {
            (Some(section), _) => (section.address, file.stored_bytes(section)?),
            (None, Some((address, _))) => (*address, file.read(*address, MAX_SECTION_BYTES)?),
            (None, None) => return None,
        };
        let bases = BaseAddresses::default().set_eh_frame(address);
        let index = match header {
            Some((_, index)) => index,
            None => full_index(file, &EhFrame::new(&bytes, LittleEndian), &bases),
        };
        Some(Self { format: Format::Eh, bytes, bases, index })
    }

    pub fn debug_frame(file: &Elf) -> Option<Self> {
        let bytes = file.contents(".debug_frame")?.load()?;
        let bases = BaseAddresses::default();
        let index = full_index(file, &DebugFrame::new(&bytes, LittleEndian), &bases);
        Some(Self { format: Format::Debug, bytes, bases, index })
    }

    pub fn starts(&self) -> impl Iterator<Item = FileAddr> {
        self.index.iter().map(|entry| FileAddr(entry.0))
    }

    fn entry(&self, at: FileAddr) -> Option<Entry<'_>> {
        let (_, offset) = self.index[self.index.partition_point(|entry| entry.0 <= at.0).checked_sub(1)?];
        let (bytes, bases) = (&self.bytes, &self.bases);
        let entry = match self.format {
            Format::Eh => {
                EhFrame::new(bytes, LittleEndian).fde_from_offset(bases, offset.into(), EhFrame::cie_from_offset)
            }
            Format::Debug => {
                DebugFrame::new(bytes, LittleEndian).fde_from_offset(bases, offset.into(), DebugFrame::cie_from_offset)
            }
        };
        entry.ok().filter(|entry| entry.contains(at.0))
    }

    pub fn function_at(&self, at: FileAddr) -> Option<Range<FileAddr>> {
        self.entry(at).map(|entry| range(entry.initial_address(), entry.len()))
    }

    pub fn row(&self, at: FileAddr) -> Option<Row> {
        let (entry, bytes, bases) = (self.entry(at)?, &self.bytes, &self.bases);
        let context = &mut UnwindContext::new();
        let row = match self.format {
            Format::Eh => entry.unwind_info_for_address(&EhFrame::new(bytes, LittleEndian), bases, context, at.0),
            Format::Debug => entry.unwind_info_for_address(&DebugFrame::new(bytes, LittleEndian), bases, context, at.0),
        };
        let row = row.ok()?;
        let cfa = match row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => Formula::Register(Reg::from_dwarf(register.0)?, *offset),
            CfaRule::Expression(expression) => self.expression(expression)?,
        };
        let saved = row.registers().filter_map(|(number, rule)| Reg::from_dwarf(number.0).zip(self.rule(rule)));
        Some(Row {
            cfa,
            return_address: row.register(entry.cie().return_address_register()).and_then(|rule| self.rule(&rule)),
            saved: saved.collect(),
            signal: entry.is_signal_trampoline(),
        })
    }

    fn rule(&self, rule: &RegisterRule<usize>) -> Option<Rule> {
        Some(match rule {
            RegisterRule::Offset(offset) => Rule::At(Formula::Cfa(*offset)),
            RegisterRule::ValOffset(offset) => Rule::Is(Formula::Cfa(*offset)),
            RegisterRule::Register(other) => Rule::Is(Formula::Register(Reg::from_dwarf(other.0)?, 0)),
            RegisterRule::Expression(expression) => Rule::At(self.expression(expression)?),
            RegisterRule::ValExpression(expression) => Rule::Is(self.expression(expression)?),
            _ => return None,
        })
    }

    fn expression(&self, expression: &UnwindExpression<usize>) -> Option<Formula> {
        Formula::expression(self.bytes.get(expression.offset..)?.get(..expression.length)?)
    }
}

/// The address of `.eh_frame`, and the index that the linker made for it.
fn header_index(file: &Elf) -> Option<(u64, Index)> {
    let segment = file.segments.iter().find(|segment| segment.kind == PT_GNU_EH_FRAME)?;
    let bytes = file.read(segment.address, segment.file_size)?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(segment.address);
    let header = EhFrameHdr::new(&bytes, LittleEndian).parse(&bases, 8).ok()?;
    let (address, table) = (header.eh_frame_ptr().direct().ok()?, header.table()?);
    let (mut rows, mut index) = (table.iter(&bases), Index::with_capacity(bytes.len() / 8));
    while let Some((start, entry)) = rows.next().ok()? {
        index.push((start.pointer(), entry.pointer().wrapping_sub(address) as usize));
    }
    Some((address, index))
}

/// Reads every entry, as a static program or `.debug_frame` needs. Entries of discarded code are left out.
fn full_index<'a, S: UnwindSection<Bytes<'a>>>(file: &Elf, section: &S, bases: &BaseAddresses) -> Index {
    let code = file.code_ranges();
    let (mut entries, mut index) = (section.entries(bases), Index::new());
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(S::cie_from_offset)
            && entry.len() > 0
            && any_contains(&code, FileAddr(entry.initial_address()))
        {
            index.push((entry.initial_address(), entry.offset()));
        }
    }
    index.sort_unstable();
    index
}
