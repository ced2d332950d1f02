//! The ELF container: headers, segments, sections and notes.

use std::io;
use std::ops::Range;

use object::elf::{self, CompressionHeader64, Dyn64, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::NoteIterator;
use object::{CompressedData, CompressionFormat, LittleEndian as LE, Pod, pod};
use racewatch_model::FileAddr;

use crate::source::{MAX_SECTION_BYTES, Source, name_at};

const PAGE: u64 = 4096;
/// Real files have about a dozen segments. Every read by address walks the list.
const MAX_SEGMENTS: usize = 256;
const MAX_SECTIONS: u64 = 1 << 17;
const MAX_NOTE_BYTES: u64 = 1 << 16;
const RECORDS_PER_READ: u64 = 4096;

/// Why a file cannot be opened as an image.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the file: {0}")]
    Io(#[from] io::Error),
    #[error("not an ELF file; give a compiled program or a shared library")]
    NotElf,
    #[error("a 32-bit ELF file; only 64-bit x86-64 programs are supported")]
    Elf32,
    #[error("built for another processor (ELF machine {0}); only x86-64 programs are supported")]
    OtherMachine(u16),
    #[error("the ELF file is truncated or damaged: its {0} cannot be read")]
    Damaged(&'static str),
}

pub(crate) struct Segment {
    pub kind: elf::ProgramType,
    flags: elf::ProgramFlags,
    offset: u64,
    pub address: u64,
    pub file_size: u64,
    memory_size: u64,
    align: u64,
}

pub(crate) struct Section {
    name: u32,
    pub kind: elf::SectionType,
    compressed: bool,
    offset: u64,
    pub address: u64,
    pub size: u64,
    pub link: usize,
    align: u64,
}

pub(crate) struct Elf {
    pub source: Source,
    /// Linked for one fixed address, so that a number in an instruction may be an address.
    pub fixed: bool,
    pub segments: Vec<Segment>,
    pub sections: Vec<Section>,
    section_names: Vec<u8>,
}

pub(crate) fn range(start: u64, len: u64) -> Range<FileAddr> {
    FileAddr(start)..FileAddr(start.saturating_add(len))
}

pub(crate) fn any_contains(ranges: &[Range<FileAddr>], at: FileAddr) -> bool {
    ranges.iter().any(|range| range.contains(&at))
}

impl Segment {
    fn range(&self) -> Range<FileAddr> {
        range(self.address, self.memory_size)
    }

    fn has(&self, flag: elf::ProgramFlags) -> bool {
        self.flags & flag == flag
    }
}

impl Elf {
    pub fn parse(source: Source) -> Result<Self, Error> {
        let bytes = source.read(0, source.len().min(size_of::<FileHeader64<LE>>() as u64))?;
        let header = file_header(&bytes)?;
        let fixed = header.e_type.get(LE) == elf::ET_EXEC;
        let mut this = Self { source, fixed, segments: Vec::new(), sections: Vec::new(), section_names: Vec::new() };
        this.segments = this.read_segments(header).ok_or(Error::Damaged("program headers"))?;
        // A program runs without section headers, so losing them costs only names.
        (this.sections, this.section_names) = this.read_sections(header).unwrap_or_default();
        Ok(this)
    }

    fn records<T: Pod>(&self, offset: u64, count: u64) -> Option<Vec<T>> {
        let bytes = self.source.read(offset, count.checked_mul(size_of::<T>() as u64)?).ok()?;
        Some(pod::slice_from_all_bytes(&bytes).unwrap_or_default().to_vec())
    }

    fn read_segments(&self, header: &FileHeader64<LE>) -> Option<Vec<Segment>> {
        let headers = self.records::<ProgramHeader64<LE>>(header.e_phoff.get(LE), header.e_phnum.get(LE).into())?;
        let segments = headers.iter().take(MAX_SEGMENTS).map(|header| Segment {
            kind: header.p_type.get(LE),
            flags: header.p_flags.get(LE),
            offset: header.p_offset.get(LE),
            address: header.p_vaddr.get(LE),
            file_size: header.p_filesz.get(LE),
            memory_size: header.p_memsz.get(LE),
            align: header.p_align.get(LE),
        });
        Some(segments.collect())
    }

    fn read_sections(&self, header: &FileHeader64<LE>) -> Option<(Vec<Section>, Vec<u8>)> {
        let offset = Some(header.e_shoff.get(LE)).filter(|&offset| offset != 0)?;
        // Numbers that do not fit the file header are in the first section header.
        let first = self.records::<SectionHeader64<LE>>(offset, 1)?.pop()?;
        let count = match header.e_shnum.get(LE) {
            0 => first.sh_size.get(LE).min(MAX_SECTIONS),
            count => count.into(),
        };
        let names = match header.e_shstrndx.get(LE) {
            elf::SHN_XINDEX => first.sh_link.get(LE) as usize,
            index => index.0.into(),
        };
        let section = |header: &SectionHeader64<LE>| Section {
            name: header.sh_name.get(LE),
            kind: header.sh_type.get(LE),
            compressed: header.sh_flags.get(LE) & elf::SHF_COMPRESSED == elf::SHF_COMPRESSED,
            offset: header.sh_offset.get(LE),
            address: header.sh_addr.get(LE),
            size: header.sh_size.get(LE),
            link: header.sh_link.get(LE) as usize,
            align: header.sh_addralign.get(LE),
        };
        let sections: Vec<Section> = self.records(offset, count)?.iter().map(section).collect();
        let names = self.stored_bytes(sections.get(names)?)?;
        Some((sections, names))
    }

    fn loads(&self) -> impl Iterator<Item = &Segment> + Clone {
        self.segments.iter().filter(|segment| segment.kind == elf::PT_LOAD)
    }

    pub fn span(&self) -> Range<FileAddr> {
        let ranges = self.loads().map(Segment::range);
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)).unwrap_or_default()
    }

    pub fn code_ranges(&self) -> Vec<Range<FileAddr>> {
        self.loads().filter(|segment| segment.has(elf::PF_X)).map(Segment::range).collect()
    }

    pub fn data_ranges(&self) -> Vec<Range<FileAddr>> {
        let mut holes = self.section_ranges(&[".got", ".got.plt", ".data.rel.ro", ".init_array", ".fini_array"]);
        holes.extend(self.segments.iter().filter_map(|segment| match segment.kind {
            elf::PT_GNU_RELRO | elf::PT_DYNAMIC => Some(segment.range()),
            // The zeroed tail of the thread-local image takes no room: other data lies at its addresses.
            elf::PT_TLS => Some(range(segment.address, segment.file_size)),
            _ => None,
        }));
        holes.retain(|hole| !hole.is_empty());
        holes.sort_by_key(|hole| hole.start);

        let mut ranges = Vec::new();
        for mut rest in self.loads().filter(|segment| segment.has(elf::PF_W)).map(Segment::range) {
            for hole in &holes {
                ranges.push(rest.start..hole.start.min(rest.end));
                rest.start = rest.start.max(hole.end);
            }
            ranges.push(rest);
            ranges.retain(|range| !range.is_empty());
        }
        ranges
    }

    /// The address of the byte at `offset`, where an executable mapping starts. lld and mold pack segments, so one
    /// page of the file may be mapped several times: only the permissions tell which segment a mapping belongs to.
    pub fn code_address_of(&self, offset: u64) -> Option<u64> {
        let first_page = |segment: &Segment| segment.offset & !(PAGE - 1);
        let holds = |segment: &&Segment| {
            (first_page(segment)..segment.offset.saturating_add(segment.file_size)).contains(&offset)
        };
        let code = self.loads().filter(|segment| segment.has(elf::PF_X));
        let segment = code.filter(holds).max_by_key(|segment| first_page(segment))?;
        Some(segment.address.wrapping_sub(segment.offset).wrapping_add(offset))
    }

    /// Up to `len` bytes at an address; fewer where the segment's part of the file ends.
    pub fn read(&self, at: u64, len: u64) -> Option<Vec<u8>> {
        let segment = self.loads().find(|segment| range(segment.address, segment.file_size).contains(&FileAddr(at)))?;
        let inside = at - segment.address;
        self.source.read(segment.offset.checked_add(inside)?, len.min(segment.file_size - inside)).ok()
    }

    pub fn section(&self, name: &str) -> Option<&Section> {
        let named = |section: &&Section| name_at(&self.section_names, section.name.into()) == Some(name);
        self.sections.iter().filter(|section| section.kind != elf::SHT_NOBITS).find(named)
    }

    pub fn section_of_kind(&self, kind: elf::SectionType) -> Option<&Section> {
        self.sections.iter().find(|section| section.kind == kind)
    }

    pub fn section_ranges(&self, names: &[&str]) -> Vec<Range<FileAddr>> {
        names.iter().filter_map(|name| self.section(name)).map(|section| range(section.address, section.size)).collect()
    }

    pub fn stored_bytes(&self, section: &Section) -> Option<Vec<u8>> {
        self.source.read(section.offset, section.size).ok()
    }

    /// The records of a table, read a piece at a time.
    pub fn table<T: Pod>(&self, section: &Section) -> impl Iterator<Item = T> {
        let size = size_of::<T>() as u64;
        let count = section.size.min(MAX_SECTION_BYTES) / size;
        let piece = move |first: u64| {
            self.records(section.offset.checked_add(first * size)?, RECORDS_PER_READ.min(count - first))
        };
        (0..count).step_by(RECORDS_PER_READ as usize).map_while(piece).flatten()
    }

    /// Finds a section under its own name or, for debug sections, under the older `.zdebug` name.
    pub fn contents(&self, name: &str) -> Option<Contents<'_>> {
        let (section, format, skip, size) = match self.section(name) {
            Some(section) if section.compressed => {
                let header = self.records::<CompressionHeader64<LE>>(section.offset, 1)?.pop()?;
                let format = match header.ch_type.get(LE) {
                    elf::ELFCOMPRESS_ZLIB => CompressionFormat::Zlib,
                    elf::ELFCOMPRESS_ZSTD => CompressionFormat::Zstandard,
                    _ => return None,
                };
                (section, format, size_of_val(&header), header.ch_size.get(LE))
            }
            Some(section) => (section, CompressionFormat::None, 0, section.size),
            None => {
                let section = self.section(&format!(".zdebug{}", name.strip_prefix(".debug")?))?;
                let header = self.source.read(section.offset, 12).ok()?;
                let size = u64::from_be_bytes(*header.strip_prefix(b"ZLIB")?.first_chunk()?);
                (section, CompressionFormat::Zlib, header.len(), size)
            }
        };
        Some(Contents { elf: self, section, format, skip, size })
    }

    /// The body of a note. Go's linker leaves some notes out of the note segments, so sections count too.
    pub fn note(&self, owner: &[u8], kind: elf::NoteType) -> Option<Vec<u8>> {
        let segments = self.segments.iter().filter(|segment| segment.kind == elf::PT_NOTE);
        let sections = self.sections.iter().filter(|section| section.kind == elf::SHT_NOTE).take(MAX_SEGMENTS);
        let mut places = (segments.map(|segment| (segment.offset, segment.file_size, segment.align)))
            .chain(sections.map(|section| (section.offset, section.size, section.align)));
        places.find_map(|(offset, size, align)| {
            let bytes = self.source.read(offset, size.min(MAX_NOTE_BYTES)).ok()?;
            let mut notes = NoteIterator::<FileHeader64<LE>>::new(LE, align, &bytes).ok()?;
            loop {
                let note = notes.next().ok()??;
                if note.name() == owner && note.n_type(LE) == kind && !note.desc().is_empty() {
                    return Some(note.desc().to_vec());
                }
            }
        })
    }

    pub fn soname(&self) -> Option<String> {
        let dynamic = self.section_of_kind(elf::SHT_DYNAMIC)?;
        let entry = self.table::<Dyn64<LE>>(dynamic).find(|entry| entry.d_tag.get(LE) == elf::DT_SONAME)?;
        let (strings, at) = (self.sections.get(dynamic.link)?, entry.d_val.get(LE));
        let bytes = self.source.read(strings.offset.checked_add(at)?, strings.size.checked_sub(at)?.min(PAGE)).ok()?;
        name_at(&bytes, 0).map(str::to_owned)
    }
}

/// A section that may be compressed, not yet loaded.
pub(crate) struct Contents<'a> {
    elf: &'a Elf,
    pub section: &'a Section,
    format: CompressionFormat,
    /// The length of the compression header.
    skip: usize,
    /// Once decompressed.
    pub size: u64,
}

impl Contents<'_> {
    pub fn load(&self) -> Option<Vec<u8>> {
        if self.size > MAX_SECTION_BYTES {
            return None;
        }
        let stored = self.elf.stored_bytes(self.section)?;
        if self.format == CompressionFormat::None {
            return Some(stored);
        }
        let data = CompressedData { format: self.format, data: stored.get(self.skip..)?, uncompressed_size: self.size };
        Some(data.decompress().ok()?.into_owned())
    }
}

fn file_header(bytes: &[u8]) -> Result<&FileHeader64<LE>, Error> {
    let class = bytes.strip_prefix(&elf::ELFMAG).ok_or(Error::NotElf)?.first();
    if class == Some(&elf::ELFCLASS32.0) {
        return Err(Error::Elf32);
    }
    let (header, _) = pod::from_bytes::<FileHeader64<LE>>(bytes).map_err(|()| Error::Damaged("header"))?;
    let machine = header.e_machine.get(LE);
    match (header.e_ident.class, header.e_ident.data) {
        (elf::ELFCLASS64, elf::ELFDATA2LSB) if machine == elf::EM_X86_64 => Ok(header),
        (elf::ELFCLASS64, elf::ELFDATA2LSB) => Err(Error::OtherMachine(machine.0)),
        (elf::ELFCLASS64, elf::ELFDATA2MSB) => Err(Error::OtherMachine(machine.0.swap_bytes())),
        _ => Err(Error::Damaged("header")),
    }
}
