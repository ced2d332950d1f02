//! The ways into a function's code that its own branches do not show: jump tables, landing pads, and the branches of
//! other functions.

use std::ops::Range;

use gimli::{BaseAddresses, CieOrFde, EhFrame, EndianSlice, LittleEndian, Reader, UnwindSection, constants as dw};
use iced_x86::{Instruction, Mnemonic, OpKind};
use racewatch_code::Image;
use racewatch_model::FileAddr;
use rustc_hash::FxHashMap;

const MAX_TABLE_BYTES: usize = 1 << 15;
const MAX_EXCEPTION_TABLE_BYTES: usize = 1 << 20;

/// Where the indirect jumps of `code` may lead. Every address that the code mentions is tried as a label and as a table
/// of either kind, which gives too many targets rather than too few.
pub fn jump_targets(image: &Image, code: &[Instruction], is_instruction: impl Fn(u64) -> bool) -> Vec<u64> {
    let mut mentioned: Vec<u64> = code.iter().filter_map(|instruction| mention(image, instruction)).collect();
    mentioned.sort_unstable();
    mentioned.dedup();
    let mut targets = Vec::new();
    for base in mentioned {
        let bytes = image.read(FileAddr(base), MAX_TABLE_BYTES).unwrap_or_default();
        let relative = bytes.as_chunks().0.iter().map(|&it| base.wrapping_add_signed(i32::from_le_bytes(it).into()));
        let absolute = bytes.as_chunks().0.iter().map(|&entry| u64::from_le_bytes(entry));
        // Cases that cannot happen may point just past the function, so a table ends only where code does.
        let is_code = |target: &u64| image.code_ranges().iter().any(|range| range.contains(&FileAddr(*target)));
        targets.extend(relative.take_while(is_code).chain(absolute.take_while(is_code)).chain([base]));
    }
    targets.retain(|&target| is_instruction(target));
    targets.sort_unstable();
    targets.dedup();
    targets
}

fn mention(image: &Image, instruction: &Instruction) -> Option<u64> {
    if instruction.is_ip_rel_memory_operand() {
        return (instruction.mnemonic() == Mnemonic::Lea).then(|| instruction.ip_rel_memory_address());
    }
    let constant = (0..instruction.op_count()).find_map(|operand| match instruction.op_kind(operand) {
        OpKind::Memory if instruction.memory_displ_size() >= 4 => Some(instruction.memory_displacement64()),
        _ => instruction.try_immediate(operand).ok(),
    });
    constant.filter(|_| image.is_fixed())
}

/// The target and the source of each branch from one function into the middle of another, sorted.
pub fn crossings(image: &Image) -> Vec<(u64, FileAddr)> {
    let functions: Vec<_> = image.functions().collect();
    let is_start = |at: u64| functions.binary_search_by_key(&at, |function| function.start.0).is_ok();
    let mut crossings = Vec::new();
    for function in &functions {
        let branches =
            image.instructions(function.clone()).into_iter().filter(|it| it.op0_kind() == OpKind::NearBranch64);
        let branches = branches.map(|branch| (branch.near_branch_target(), FileAddr(branch.ip())));
        crossings.extend(branches.filter(|&(target, _)| !function.contains(&FileAddr(target)) && !is_start(target)));
    }
    crossings.sort_unstable();
    crossings
}

/// The language-specific data area of each function that has one.
pub fn exception_tables(image: &Image) -> FxHashMap<FileAddr, FileAddr> {
    let mut tables = FxHashMap::default();
    let Some((address, bytes)) = image.section(".eh_frame") else { return tables };
    let (section, bases) = (EhFrame::new(&bytes, LittleEndian), BaseAddresses::default().set_eh_frame(address.0));
    let mut entries = section.entries(&bases);
    while let Ok(Some(entry)) = entries.next() {
        if let CieOrFde::Fde(partial) = entry
            && let Ok(entry) = partial.parse(EhFrame::cie_from_offset)
            && let Some(table) = entry.lsda()
        {
            tables.insert(FileAddr(entry.initial_address()), FileAddr(table.pointer()));
        }
    }
    tables
}

/// Each range of calls, and where an exception thrown through it lands. `None` if the table cannot be understood.
pub fn landing_pads(image: &Image, function: FileAddr, table: FileAddr) -> Option<Vec<(Range<u64>, u64)>> {
    let bytes = image.read(table, MAX_EXCEPTION_TABLE_BYTES)?;
    let mut reader = EndianSlice::new(&bytes, LittleEndian);
    if reader.read_u8().ok()? != dw::DW_EH_PE_omit.0 {
        return None;
    }
    if reader.read_u8().ok()? != dw::DW_EH_PE_omit.0 {
        reader.read_uleb128().ok()?;
    }
    let (encoding, length) = (dw::DwEhPe(reader.read_u8().ok()?), reader.read_uleb128().ok()?);
    let mut sites = reader.split(length as usize).ok()?;
    let mut pads = Vec::new();
    while !sites.is_empty() {
        let mut field = || match encoding {
            dw::DW_EH_PE_uleb128 => sites.read_uleb128().ok(),
            dw::DW_EH_PE_udata4 | dw::DW_EH_PE_sdata4 => sites.read_u32().ok().map(u64::from),
            _ => None,
        };
        let (start, length, pad) = (function.0.checked_add(field()?)?, field()?, field()?);
        sites.read_uleb128().ok()?;
        if pad != 0 {
            pads.push((start..start.checked_add(length)?, function.0.checked_add(pad)?));
        }
    }
    Some(pads)
}
