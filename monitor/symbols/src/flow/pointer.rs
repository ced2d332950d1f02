//! What is known of where a pointer points, and the name that follows from it.

use super::linear::Linear;
use crate::dwarf::Die;
use crate::names;
use crate::types::{Part, Types};

#[derive(Clone, PartialEq)]
pub(super) enum Target<'a> {
    /// The offset is a file address.
    Image,
    /// The offset counts from the canonical frame address.
    Stack,
    Object(Object<'a>),
}

#[derive(Clone, PartialEq)]
pub(super) struct Object<'a> {
    pub ty: Die<'a>,
    /// The name to use if the type has none of the program's own, such as `conn.buffer[]` or `*counter`.
    pub label: String,
    /// The type comes from a field or a variable's own declaration. A local pointer to a scalar is weaker evidence:
    /// it is how libraries hand the inside of an atomic around.
    pub declared: bool,
}

#[derive(Clone, PartialEq)]
pub(super) struct Pointer<'a> {
    pub target: Target<'a>,
    pub offset: Linear,
}

impl<'a> Pointer<'a> {
    pub fn to(ty: Die<'a>, label: String, declared: bool, offset: i64) -> Self {
        Self { target: Target::Object(Object { ty, label, declared }), offset: Linear::constant(offset) }
    }

    pub fn moved(&self, by: &Linear) -> Self {
        Self { target: self.target.clone(), offset: self.offset.plus(by) }
    }

    pub fn agrees(&self, other: &Self, types: Types<'_>) -> bool {
        self.offset == other.offset
            && match (&self.target, &other.target) {
                (Target::Object(one), Target::Object(other)) => types.strip(&one.ty) == types.strip(&other.ty),
                (one, other) => one == other,
            }
    }
}

/// One reading of the bytes that a pointer points to.
pub(crate) struct Reading<'a> {
    pub name: String,
    pub part: Part<'a>,
    /// The offset lay inside the type, with no need to assume an array of it.
    direct: bool,
    global: bool,
    size: u64,
}

impl<'a> Reading<'a> {
    pub(super) fn of_object(object: &Object<'a>, offset: &Linear, size: u64, types: Types<'_>) -> Option<Self> {
        let whole = types.size(&object.ty).filter(|size| *size != 0)?;
        let ty = types.strip(&object.ty)?;
        let is_record = ty.is_record();
        let as_element = || {
            // Past a lone record may lie its container or a derived class, so only an index proves an array.
            let start = offset.constant.rem_euclid(whole.try_into().ok()?).cast_unsigned();
            let is_array =
                offset.strides().any(|stride| stride.is_multiple_of(whole)) || (object.declared && !is_record);
            let elements = u32::try_from(size.div_ceil(whole)).unwrap_or(u32::MAX);
            let part = describe(&object.ty, start, size, offset, Some(whole), types).filter(|_| is_array)?;
            Some(if is_record { part } else { Part { scalars: elements.max(part.scalars), ..part } })
        };
        let start = u64::try_from(offset.constant).ok().filter(|_| is_record || size <= whole);
        let inside = start.and_then(|start| describe(&object.ty, start, size, offset, None, types));
        let direct = inside.is_some();
        let mut part = inside.or_else(as_element)?;
        let is_byte = types.is_byte(&object.ty);
        if is_byte && !object.declared && !part.atomic {
            return None;
        }
        let is_scalar = !is_record || (whole <= 8 && part.by_type.is_none());
        part.opaque |= is_byte || (is_scalar && !object.declared);
        // A library's type says more than the name of one of its local pointers, such as `*this`.
        let library = || ty.qualified_name().filter(|_| is_record && !object.declared);
        let label = || library().map_or(object.label.clone(), |name| names::without_generics(&name));
        let name = part.by_type.clone().unwrap_or_else(|| label() + &part.path);
        Some(Self { name, part, direct, global: false, size: whole })
    }

    /// `start` is the constant part of `offset`, counted from the variable.
    pub(super) fn of_global(
        variable: &Die<'a>,
        start: u64,
        offset: &Linear,
        size: u64,
        types: Types<'_>,
    ) -> Option<Self> {
        let part = describe(&variable.type_of()?, start, size, offset, None, types)?;
        Some(Self { name: variable.qualified_name()? + &part.path, part, direct: true, global: true, size: 0 })
    }

    /// Whether the two name different arrays, and neither is a mere guess beside the other.
    pub(super) fn is_rival(&self, other: &Self) -> bool {
        self.name != other.name && other.direct && !other.part.elements.is_empty() && !self.part.elements.is_empty()
    }

    /// The reading with the most telling name, carrying the warnings of all that are as well founded.
    /// Several are normal: in an inlined `c->hits.load()`, one register is both a `conn` and an atomic.
    pub(super) fn best(mut readings: Vec<Self>) -> Option<Self> {
        readings
            .sort_by_key(|r| std::cmp::Reverse((!r.part.opaque, r.global, r.part.by_type.is_some(), r.direct, r.size)));
        let mut readings = readings.into_iter();
        let mut best = readings.next()?;
        for other in readings.filter(|other| other.direct || !best.direct) {
            best.part.heed(&other.part);
            best.part.pointee = best.part.pointee.or(other.part.pointee);
        }
        Some(best)
    }
}

/// Describes bytes, provided that each unknown in their offset only chooses among the elements of an array.
fn describe<'a>(
    ty: &Die<'a>,
    start: u64,
    size: u64,
    offset: &Linear,
    outer_element: Option<u64>,
    types: Types<'_>,
) -> Option<Part<'a>> {
    let part = types.describe(ty, start..start.checked_add(size)?)?;
    let is_index =
        |stride: u64| part.elements.iter().chain(&outer_element).any(|element| stride.is_multiple_of(*element));
    offset.strides().all(is_index).then_some(part)
}
