//! Location expressions of the shapes that say where a variable is without reading the target's memory.

use gimli::{AttributeValue, Expression, Operation, constants as dw};
use racewatch_model::Reg;

use super::{Die, Reader, Unit};

const MAX_OPERATIONS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Base {
    Register(Reg),
    /// What the register held when the function was entered.
    Entry(Reg),
    /// The function's `DW_AT_frame_base`.
    Frame,
    /// The canonical frame address: the stack pointer before the call.
    Cfa,
    Zero,
}

/// What `base + displacement` is to a piece.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Depth {
    Value,
    Address,
    AddressOfAddress,
}

/// Where some or all of a variable's bytes are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Piece {
    /// Within the variable.
    pub offset: u64,
    /// `None` for the whole variable.
    pub size: Option<u64>,
    pub base: Base,
    pub displacement: i64,
    pub depth: Depth,
}

impl Piece {
    pub fn address(&self) -> Option<u64> {
        let is_fixed = self.base == Base::Zero && self.depth == Depth::Address && self.displacement > 1;
        is_fixed.then_some(self.displacement.cast_unsigned())
    }
}

impl Die<'_> {
    /// The parts of a variable that have a fixed address.
    pub fn static_pieces(&self) -> Vec<Piece> {
        let mut pieces = self.pieces_of(dw::DW_AT_location);
        pieces.retain(|piece| piece.address().is_some());
        pieces
    }

    pub(super) fn pieces_of(&self, name: gimli::DwAt) -> Vec<Piece> {
        match self.own(name) {
            Some(AttributeValue::Exprloc(expression)) => pieces(self.unit, expression),
            _ => Vec::new(),
        }
    }

    /// Where a member starts in its record. `None` if that is computed at run time, as for a virtual base.
    pub fn member_offset(&self) -> Option<u64> {
        match self.own(dw::DW_AT_data_member_location) {
            None => Some(0),
            Some(AttributeValue::Exprloc(expression)) => match operations(self.unit, expression)?[..] {
                [Operation::PlusConstant { value }] => Some(value),
                _ => None,
            },
            Some(value) => value.udata_value(),
        }
    }
}

fn operations(unit: Unit<'_>, expression: Expression<Reader>) -> Option<Vec<Operation<Reader>>> {
    let operations = expression.operations(unit.raw().encoding()).take(MAX_OPERATIONS + 1);
    operations.collect::<Result<Vec<_>, _>>().ok().filter(|all| all.len() <= MAX_OPERATIONS)
}

/// The pieces of an expression that are understood; the others are left out.
pub(super) fn pieces(unit: Unit<'_>, expression: Expression<Reader>) -> Vec<Piece> {
    let operations = operations(unit, expression).unwrap_or_default();
    let mut offset = 0_u64;
    let parts = operations.split_inclusive(|operation| matches!(operation, Operation::Piece { .. }));
    let pieces = parts.filter_map(|part| {
        let (part, size) = match part {
            [part @ .., Operation::Piece { size_in_bits, .. }] => (part, Some(size_in_bits / 8)),
            whole => (whole, None),
        };
        let start = offset;
        offset = offset.saturating_add(size.unwrap_or(0));
        let (base, displacement, depth) = place(unit, part)?;
        Some(Piece { offset: start, size, base, displacement, depth })
    });
    pieces.collect()
}

fn place(unit: Unit<'_>, part: &[Operation<Reader>]) -> Option<(Base, i64, Depth)> {
    let (first, rest) = part.split_first()?;
    let (base, displacement) = match first {
        Operation::Register { register } if rest.is_empty() => {
            return Some((Base::Register(Reg::from_dwarf(register.0)?), 0, Depth::Value));
        }
        Operation::RegisterOffset { register, offset, .. } => (Base::Register(Reg::from_dwarf(register.0)?), *offset),
        Operation::FrameOffset { offset } => (Base::Frame, *offset),
        Operation::CallFrameCFA => (Base::Cfa, 0),
        Operation::Address { address } => (Base::Zero, address.cast_signed()),
        Operation::AddressIndex { index } => (Base::Zero, unit.raw().address(*index).ok()?.cast_signed()),
        Operation::EntryValue { expression } => match operations(unit, Expression(expression.clone()))?[..] {
            [Operation::Register { register }] => (Base::Entry(Reg::from_dwarf(register.0)?), 0),
            _ => return None,
        },
        _ => return None,
    };
    let (added, rest) = match rest {
        [Operation::PlusConstant { value }, rest @ ..] => (value.cast_signed(), rest),
        [Operation::UnsignedConstant { value }, Operation::Minus, rest @ ..] => {
            (value.cast_signed().wrapping_neg(), rest)
        }
        _ => (0, rest),
    };
    let depth = match rest {
        [Operation::StackValue] => Depth::Value,
        [] | [Operation::Deref { size: 8, .. }, Operation::StackValue] => Depth::Address,
        [Operation::Deref { size: 8, .. }] => Depth::AddressOfAddress,
        _ => return None,
    };
    Some((base, displacement.wrapping_add(added), depth))
}
