//! Names a range of bytes within a type, and gathers what the types on the way down say of them.

use std::ops::Range;

use gimli::constants as dw;

use super::library::{self, Role};
use super::{Member, Types, has_members, is_alias, is_pointer};
use crate::dwarf::Die;
use crate::{Access, Language, Variable, names};

/// More members than this are not listed in a name, unless they are bit-fields.
const MAX_LISTED: usize = 4;

/// Some bytes of a value.
#[derive(Clone, Default)]
pub(crate) struct Part<'a> {
    /// What follows the value's name, such as `.routes[].turn`.
    pub path: String,
    /// The name that starts from the outermost of the program's own types, such as `conn.refcount`.
    pub by_type: Option<String>,
    pub atomic: bool,
    pub volatile: bool,
    /// The declared type may not be that of what is stored here.
    pub opaque: bool,
    /// The debug info is of a kind that may leave `_Atomic` out.
    pub maybe_atomic: bool,
    pub synchronisation: bool,
    pub bit_field: bool,
    pub scalars: u32,
    /// What the bytes point to, when they are one typed pointer.
    pub pointee: Option<Die<'a>>,
    /// The element sizes of the arrays on the way down.
    pub elements: Vec<u64>,
}

impl<'a> Part<'a> {
    fn scalar() -> Self {
        Self { scalars: 1, ..Self::default() }
    }

    fn unknown() -> Self {
        Self { opaque: true, ..Self::scalar() }
    }

    /// Takes on what another view of the same bytes says of how they are accessed.
    pub fn heed(&mut self, other: &Self) {
        self.atomic |= other.atomic;
        self.maybe_atomic |= other.maybe_atomic;
        self.volatile |= other.volatile;
        self.synchronisation |= other.synchronisation;
    }

    /// Parts that lie side by side or, in a union, on top of each other. The result has no name yet.
    fn join(parts: &[&Self], is_union: bool) -> Self {
        let mut whole = Self { opaque: parts.iter().any(|part| part.opaque), ..Self::default() };
        parts.iter().for_each(|part| whole.heed(part));
        let scalars = parts.iter().map(|part| part.scalars);
        if is_union {
            // Which member is live is not known, so claim only what holds for all of them.
            whole.bit_field = parts.iter().all(|part| part.bit_field);
            whole.scalars = scalars.min().unwrap_or(0);
            let mut pointees = parts.iter().filter_map(|part| part.pointee.as_ref());
            whole.pointee = pointees.next().filter(|first| pointees.all(|other| other == *first)).cloned();
            whole.elements = parts.iter().flat_map(|part| part.elements.iter().copied()).take(16).collect();
        } else {
            whole.bit_field = parts.iter().any(|part| part.bit_field);
            whole.scalars = scalars.fold(0, u32::saturating_add);
        }
        whole
    }

    pub fn into_variable(self, name: &str) -> Variable {
        let access = match self {
            Self { atomic: true, .. } => Access::Atomic,
            Self { volatile: true, .. } => Access::Volatile,
            Self { opaque: true, .. } | Self { maybe_atomic: true, .. } => Access::Unknown,
            _ => Access::Plain,
        };
        let Self { bit_field, scalars, synchronisation, .. } = self;
        Variable { name: names::printable(name), access, bit_field, scalars, synchronisation }
    }
}

impl Types<'_> {
    /// `None` if the bytes are padding, or lie beyond the type.
    pub fn describe<'a>(self, ty: &Die<'a>, bytes: Range<u64>) -> Option<Part<'a>> {
        let Some(inner) = self.deeper() else { return Some(Part::unknown()) };
        if is_alias(ty) {
            return inner.alias(ty, bytes);
        }
        let Some(ty) = ty.definition(self.fuel) else { return Some(Part::unknown()) };
        if ty.tag() == dw::DW_TAG_array_type {
            return inner.elements(&ty, bytes);
        }
        if has_members(&ty) {
            return inner.record(&ty, bytes);
        }
        let Some(size) = self.size(&ty) else { return Some(Part::unknown()) };
        let pointee = (is_pointer(&ty) && bytes == (0..8)).then(|| ty.type_of()).flatten();
        // Before DWARF 5, gcc writes `atomic_int` as a bare `int`: even the typedef is gone.
        let maybe_atomic = self.language == Language::C && ty.unit.version() < 5;
        (bytes.start < size).then(|| Part { pointee, maybe_atomic, ..Part::scalar() })
    }

    fn alias<'a>(self, ty: &Die<'a>, bytes: Range<u64>) -> Option<Part<'a>> {
        let Some(target) = ty.type_of() else { return Some(Part::unknown()) };
        let mut part = self.describe(&target, bytes)?;
        match ty.tag() {
            dw::DW_TAG_atomic_type => part.atomic = true,
            dw::DW_TAG_volatile_type => part.volatile = true,
            // In `typedef struct {…} item`, the typedef is the record's only name.
            dw::DW_TAG_typedef => {
                self.apply(ty, self.role(ty), target.is_record() && target.name().is_none(), &mut part)
            }
            _ => {}
        }
        Some(part)
    }

    fn apply(self, ty: &Die<'_>, role: Role, lends_name: bool, part: &mut Part<'_>) {
        match role {
            Role::Atomic | Role::Synchronisation => {
                part.atomic |= role == Role::Atomic;
                part.synchronisation |= role == Role::Synchronisation;
                (part.path, part.by_type, part.opaque) = (String::new(), None, false);
            }
            Role::Own if lends_name && ty.name().is_some_and(|name| !library::is_made_up(&name)) => {
                let name = if self.language == Language::Cpp { ty.qualified_name() } else { ty.name() };
                part.by_type = name.map(|name| names::without_generics(&name) + &part.path);
            }
            _ => {}
        }
    }

    fn elements<'a>(self, ty: &Die<'a>, bytes: Range<u64>) -> Option<Part<'a>> {
        let Some(array) = self.array(ty) else { return Some(Part::unknown()) };
        let size = array.element_size;
        let end = array.count.map_or(bytes.end, |count| count.saturating_mul(size).min(bytes.end));
        if size == 0 || bytes.start >= end {
            return None;
        }
        let (first, last) = (bytes.start / size, (end - 1) / size);
        let (from, to) = (bytes.start % size, (end - 1) % size + 1);
        let mut part = if first == last {
            self.describe(&array.element, from..to)?
        } else {
            let between = (last - first > 1).then(|| self.describe(&array.element, 0..size)).flatten().map(|part| {
                let times = u32::try_from(last - first - 1).unwrap_or(u32::MAX);
                Part { scalars: part.scalars.saturating_mul(times), ..part }
            });
            let parts = [self.describe(&array.element, from..size), between, self.describe(&array.element, 0..to)];
            Part::join(&parts.iter().flatten().collect::<Vec<_>>(), false)
        };
        // Bytes that trail a record, or that are accessed a word at a time, often hold objects of another type.
        part.opaque |=
            self.is_byte(&array.element) && (array.count.is_none() || matches!(end - bytes.start, 2 | 4 | 8));
        part.path.insert_str(0, &"[]".repeat(array.dimensions));
        part.elements.push(size);
        Some(part)
    }

    fn record<'a>(self, ty: &Die<'a>, bytes: Range<u64>) -> Option<Part<'a>> {
        let role = self.role(ty);
        if role == Role::Buffer {
            return self.first_argument(ty).map_or(Some(Part::unknown()), |held| self.describe(&held, bytes));
        }
        let Some(members) = self.members(ty) else { return Some(Part::unknown()) };
        let is_union = matches!(ty.tag(), dw::DW_TAG_union_type | dw::DW_TAG_variant_part);
        // Skipping the earlier members unseen spares a search of other units for the definitions of their types.
        let whole_members = members.iter().filter(|member| member.bit_field_bytes.is_none());
        let floor = whole_members.map(|member| member.offset).filter(|offset| *offset <= bytes.start).max();
        let near = members.iter().filter(|m| m.offset < bytes.end && (is_union || Some(m.offset) >= floor));
        let parts: Vec<Part<'a>> = near.filter_map(|member| self.member(member, role, &bytes)).collect();
        let mut part = match &parts[..] {
            [] => return None,
            [only] => only.clone(),
            several => {
                let mut whole = Part::join(&several.iter().collect::<Vec<_>>(), is_union);
                let is_all = several.len() == members.len() && (!is_union || ty.name().is_some());
                if several.iter().all(|part| part.path == several[0].path) {
                    (whole.path, whole.by_type) = (several[0].path.clone(), several[0].by_type.clone());
                } else if several.iter().all(|part| part.bit_field) || (!is_all && several.len() <= MAX_LISTED) {
                    whole.path = list(several);
                }
                whole
            }
        };
        if role == Role::Vector && part.pointee.is_some() {
            part.pointee = self.first_argument(ty);
        }
        self.apply(ty, role, true, &mut part);
        Some(part)
    }

    fn member<'a>(self, member: &Member<'a>, owner: Role, bytes: &Range<u64>) -> Option<Part<'a>> {
        let inside = bytes.start.saturating_sub(member.offset)..bytes.end - member.offset;
        let mut part = match member.bit_field_bytes {
            Some(size) if inside.start >= size => return None,
            Some(_) => Part { bit_field: true, maybe_atomic: false, ..self.describe(&member.ty, 0..1)? },
            None => self.describe(&member.ty, inside)?,
        };
        if let Some(name) =
            member.name.as_ref().filter(|name| owner == Role::Own || library::is_public(name, self.language))
        {
            part.path = names::printable(&format!(".{name}{}", part.path));
        }
        Some(part)
    }

    pub(super) fn first_argument<'a>(self, ty: &Die<'a>) -> Option<Die<'a>> {
        ty.children(self.fuel, |tag| tag == dw::DW_TAG_template_type_parameter)?.first()?.type_of()
    }
}

/// `.{rx,tx}`, or nothing if one of the parts has no name.
fn list(parts: &[Part<'_>]) -> String {
    let names: Option<Vec<&str>> = parts.iter().map(|part| part.path.strip_prefix('.')).collect();
    names.map_or_else(String::new, |names| names::printable(&format!(".{{{}}}", names.join(","))))
}
