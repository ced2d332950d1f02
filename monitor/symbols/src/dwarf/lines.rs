//! A unit's line table.

use std::ops::Range;
use std::path::PathBuf;

use gimli::{ColumnType, LineRow, UnitRef};

use super::{RangeTable, Reader};
use crate::limits::Ledger;
use crate::names;

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Line {
    /// An index for `Unit::file`.
    pub file: u32,
    /// Zero for code that belongs to no line.
    pub number: u32,
}

pub(crate) struct Lines(RangeTable<Line>);

impl Lines {
    pub(super) fn new(unit: UnitRef<'_, Reader>, ledger: &Ledger) -> Self {
        // Units may share one program. Charging for its size bounds the time that they all take.
        let affordable = |program: &gimli::IncompleteLineProgram<Reader>| {
            ledger.charge(program.header().unit_length() as u64).is_some()
        };
        let mut rows = unit.line_program.clone().filter(affordable).map(|program| program.rows());
        let mut open: Option<(u64, Line)> = None;
        let mut dropped = false;
        let ranges = std::iter::from_fn(|| {
            loop {
                let (_, row) = rows.as_mut()?.next_row().ok()??;
                if open.is_none() {
                    dropped = row.address() <= 1;
                }
                let number = row.line().map_or(0, |line| line.get() as u32);
                let next = (row.address(), Line { file: row.file_index() as u32, number });
                let closed = std::mem::replace(&mut open, (!row.end_sequence()).then_some(next));
                if let Some((start, line)) = closed.filter(|(start, _)| !dropped && *start < row.address()) {
                    return Some((start..row.address(), line));
                }
            }
        });
        Self(RangeTable::new(ranges, ledger))
    }

    pub fn at(&self, address: u64) -> Option<Line> {
        self.0.get(address).copied()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(Range<u64>, Line)> {
        self.0.0.iter()
    }
}

/// The table keeps no columns, as they are wanted only for a finding.
pub(super) fn room_before(unit: UnitRef<'_, Reader>, address: u64) -> Option<usize> {
    let rows = || {
        let mut rows = unit.line_program.clone().map(|program| program.rows());
        std::iter::from_fn(move || Some(*rows.as_mut()?.next_row().ok()??.1))
    };
    let mut previous = None;
    let mut neighbours = rows().filter_map(|next| Some((previous.replace(next)?, next)));
    let column = |row: &LineRow| match row.column() {
        ColumnType::Column(column) => Some(column.get()),
        ColumnType::LeftEdge => None,
    };
    let covers =
        |(row, next): &(LineRow, LineRow)| !row.end_sequence() && (row.address()..next.address()).contains(&address);
    let (own, _) = neighbours.find(covers)?;
    let is_start = |row: &LineRow| row.is_stmt() && (row.file_index(), row.line()) == (own.file_index(), own.line());
    let end = column(&own)?;
    let start = rows().filter(is_start).filter_map(|row| column(&row)).filter(|&start| start <= end).max()?;
    (end - start).try_into().ok()
}

pub(super) fn path(unit: UnitRef<'_, Reader>, index: u64) -> Option<String> {
    let header = unit.line_program.as_ref()?.header();
    let file = header.file(index)?;
    let text = |value| super::text(unit, value);
    let mut path = PathBuf::from(names::from_bytes(unit.comp_dir.as_deref().unwrap_or_default()));
    // Directory 0 is the compilation directory itself.
    path.extend(file.directory(header).filter(|_| file.directory_index() != 0).and_then(text));
    path.push(text(file.path_name())?);
    Some(path.components().collect::<PathBuf>().to_string_lossy().into_owned())
}
