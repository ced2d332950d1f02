//! What lies inside a function: its inlined calls and its local variables.

use std::ops::Range;
use std::rc::Rc;

use gimli::{AttributeValue, DwTag, constants as dw};

use super::location::pieces;
use super::{Base, Die, Piece};
use crate::limits::Fuel;

const MAX_INLINED: usize = 256;

/// Where part of a variable is while the code in `range` runs.
pub(crate) struct Local<'a> {
    pub variable: Rc<Die<'a>>,
    pub range: Range<u64>,
    /// Its base is never `Base::Frame`.
    pub piece: Piece,
}

impl<'a> Die<'a> {
    /// The inlined calls of this function that hold `address`, outermost first.
    pub fn inlined_at(&self, address: u64) -> Vec<Self> {
        let fuel = Fuel::for_one_question();
        let mut calls: Vec<Self> = Vec::new();
        let wanted = |tag| tag == dw::DW_TAG_inlined_subroutine;
        self.unit.walk(self.offset(), &fuel, wanted, |die| {
            let is_deeper = calls.len() < MAX_INLINED && calls.last().is_none_or(|outer| outer.depth() < die.depth());
            if wanted(die.tag()) && is_deeper && die.ranges(&fuel).iter().any(|range| range.contains(&address)) {
                calls.push(die);
            }
        });
        calls
    }

    /// The variables and parameters of this function or inlined call alone, even those that have been optimised away.
    pub fn own_variables(&self, fuel: &Fuel) -> Option<Vec<Self>> {
        let declared = self.reference(dw::DW_AT_abstract_origin).unwrap_or_else(|| self.clone());
        let (mut variables, mut call_depth) = (Vec::new(), None);
        declared.unit.walk(declared.offset(), fuel, is_variable, |die| {
            call_depth.take_if(|depth| die.depth() <= *depth);
            if die.tag() == dw::DW_TAG_inlined_subroutine {
                call_depth.get_or_insert(die.depth());
            } else if is_variable(die.tag()) && call_depth.is_none() && fuel.burn(16).is_some() {
                variables.push(die);
            }
        })?;
        Some(variables)
    }

    /// The variables and parameters of this function, and of the calls inlined into it.
    pub fn locals(&self, fuel: &Fuel) -> Vec<Local<'a>> {
        let frame = self.pieces_of(dw::DW_AT_frame_base).first().copied();
        let mut locals = Vec::new();
        let mut scopes: Vec<(isize, Vec<Range<u64>>)> = Vec::new();
        let visit = |die: Self| {
            scopes.truncate(scopes.partition_point(|(depth, _)| *depth < die.depth()));
            if is_scope(die.tag()) {
                let ranges = die.ranges(fuel);
                if !ranges.is_empty() || die.tag() != dw::DW_TAG_lexical_block {
                    scopes.push((die.depth(), ranges));
                }
            } else if is_variable(die.tag()) {
                let places = die.places(scopes.last().map_or(&[], |(_, ranges)| ranges), fuel);
                let variable = Rc::new(die);
                locals.extend(places.into_iter().filter_map(|(range, mut piece)| {
                    if piece.base == Base::Frame {
                        piece.base = frame.filter(|frame| frame.base != Base::Frame)?.base;
                        piece.displacement = piece.displacement.wrapping_add(frame?.displacement);
                    }
                    Some(Local { variable: variable.clone(), range, piece })
                }));
            }
        };
        self.unit.walk(self.offset(), fuel, |tag| is_scope(tag) || is_variable(tag), visit);
        locals
    }

    fn places(&self, scope: &[Range<u64>], fuel: &Fuel) -> Vec<(Range<u64>, Piece)> {
        let entries: Box<dyn Iterator<Item = _>> = match self.own(dw::DW_AT_location) {
            None => return Vec::new(),
            Some(AttributeValue::Exprloc(whole)) => {
                Box::new(scope.iter().map(move |range| (range.clone(), whole.clone())))
            }
            Some(list) => {
                let list = self.unit.with_locations().and_then(|unit| unit.attr_locations(list).ok()?);
                let entries = list.into_iter().flatten().map_while(Result::ok);
                Box::new(entries.map(|entry| (entry.range.begin..entry.range.end, entry.data)))
            }
        };
        let affordable = entries.take_while(|(_, expression)| fuel.burn(4 + expression.0.len()).is_some());
        let located = affordable.map(|(range, expression)| (range, pieces(self.unit, expression)));
        located.flat_map(|(range, pieces)| pieces.into_iter().map(move |piece| (range.clone(), piece))).collect()
    }
}

fn is_scope(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_subprogram | dw::DW_TAG_inlined_subroutine | dw::DW_TAG_lexical_block)
}

fn is_variable(tag: DwTag) -> bool {
    matches!(tag, dw::DW_TAG_variable | dw::DW_TAG_formal_parameter)
}
