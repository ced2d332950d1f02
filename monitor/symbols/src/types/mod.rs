//! Types: how they lay out their bytes, and what those bytes are called.

mod describe;
mod library;
mod select;

use std::ops::Range;

use gimli::constants as dw;

pub(crate) use self::describe::Part;
use self::library::Role;
pub(crate) use self::select::splits;
use crate::Language;
use crate::dwarf::Die;
use crate::limits::Fuel;

/// How deep types may nest. They may contain themselves in a hostile file.
const MAX_DEPTH: usize = 48;

#[derive(Clone, Copy)]
pub(crate) struct Types<'f> {
    language: Language,
    fuel: &'f Fuel,
    depth: usize,
}

/// A data member, a base class, or the variants of a Rust enum.
struct Member<'a> {
    name: Option<String>,
    /// For variants, the `DW_TAG_variant_part` itself.
    ty: Die<'a>,
    offset: u64,
    /// For a bit-field, how many bytes it touches.
    bit_field_bytes: Option<u64>,
}

struct Array<'a> {
    element: Die<'a>,
    element_size: u64,
    dimensions: usize,
    /// `None` for a flexible array member.
    count: Option<u64>,
}

impl<'f> Types<'f> {
    pub fn new(language: Language, fuel: &'f Fuel) -> Self {
        Self { language, fuel, depth: 0 }
    }

    fn deeper(self) -> Option<Self> {
        self.fuel.burn(32)?;
        (self.depth < MAX_DEPTH).then_some(Self { depth: self.depth + 1, ..self })
    }

    /// The type under any typedefs and qualifiers, defined rather than declared.
    pub fn strip<'a>(self, ty: &Die<'a>) -> Option<Die<'a>> {
        if is_alias(ty) { self.deeper()?.strip(&ty.type_of()?) } else { ty.definition(self.fuel) }
    }

    /// Whether the type is `volatile` or `_Atomic`, under any typedefs.
    pub fn is_qualified(self, ty: &Die<'_>) -> Option<bool> {
        match ty.type_of() {
            _ if matches!(ty.tag(), dw::DW_TAG_volatile_type | dw::DW_TAG_atomic_type) => Some(true),
            Some(inner) if is_alias(ty) => self.deeper()?.is_qualified(&inner),
            _ => Some(false),
        }
    }

    pub fn has_member(self, record: &Die<'_>, name: &str) -> bool {
        let members = self.strip(record).filter(Die::is_record).and_then(|record| self.members(&record));
        members.iter().flatten().any(|member| member.name.as_deref() == Some(name))
    }

    /// `u64::MAX` for a flexible array.
    pub fn size(self, ty: &Die<'_>) -> Option<u64> {
        let ty = self.strip(ty)?;
        match ty.tag() {
            dw::DW_TAG_array_type => {
                let array = self.deeper()?.array(&ty)?;
                array.count.map_or(Some(u64::MAX), |count| count.checked_mul(array.element_size))
            }
            dw::DW_TAG_variant_part | dw::DW_TAG_variant => Some(u64::MAX),
            _ if ty.has(dw::DW_AT_byte_size) => ty.number(dw::DW_AT_byte_size),
            dw::DW_TAG_unspecified_type => Some(8),
            _ => is_pointer(&ty).then_some(8),
        }
    }

    /// Whether this is a character type, through which a program may reach bytes of any type.
    pub fn is_byte(self, ty: &Die<'_>) -> bool {
        self.strip(ty).is_some_and(|ty| !ty.is_record() && ty.number(dw::DW_AT_byte_size) == Some(1))
    }

    /// The type of the value that a function leaves in `rax`.
    pub fn result<'a>(self, function: &Die<'a>) -> Option<Die<'a>> {
        if self.language != Language::Go {
            return function.type_of().filter(|ty| self.size(ty) == Some(8));
        }
        let declared = function.origin().unwrap_or_else(|| function.clone());
        let parameters = declared.children(self.fuel, |tag| tag == dw::DW_TAG_formal_parameter)?;
        parameters.iter().find(|parameter| parameter.has(dw::DW_AT_variable_parameter))?.type_of()
    }

    fn array<'a>(self, ty: &Die<'a>) -> Option<Array<'a>> {
        let element = ty.type_of()?;
        let dimensions = ty.children(self.fuel, |tag| tag == dw::DW_TAG_subrange_type)?;
        let count = dimensions.iter().try_fold(1_u64, |product, dimension| {
            let upper = || dimension.number(dw::DW_AT_upper_bound)?.checked_add(1);
            product.checked_mul(dimension.number(dw::DW_AT_count).or_else(upper)?)
        });
        // GNU C spells a flexible array `[0]`.
        let count = count.filter(|count| *count != 0 || matches!(self.language, Language::Rust | Language::Go));
        Some(Array { element_size: self.size(&element)?, element, dimensions: dimensions.len().clamp(1, 8), count })
    }

    fn members<'a>(self, record: &Die<'a>) -> Option<Vec<Member<'a>>> {
        let is_variants = |tag| matches!(tag, dw::DW_TAG_variant_part | dw::DW_TAG_variant);
        let wanted = |tag| is_variants(tag) || matches!(tag, dw::DW_TAG_member | dw::DW_TAG_inheritance);
        let children = record.children(self.fuel, wanted)?;
        let stored = children.into_iter().filter(|die| !die.is_declaration() && die.member_offset().is_some());
        let members = stored.map(|die| {
            if is_variants(die.tag()) {
                return Some(Member { name: None, ty: die, offset: 0, bit_field_bytes: None });
            }
            let name = die.name().filter(|_| record.tag() != dw::DW_TAG_variant).map(|name| match self.language {
                Language::Rust => name.strip_prefix("__").map_or(name.clone(), str::to_owned),
                _ => name,
            });
            let ty = die.type_of()?;
            let bits = if die.has(dw::DW_AT_bit_size) { Some(self.bit_field(&die, &ty)?) } else { None };
            let offset = bits.as_ref().map_or(die.member_offset(), |bytes| Some(bytes.start))?;
            Some(Member { name, ty, offset, bit_field_bytes: bits.map(|bytes| bytes.end - bytes.start) })
        });
        members.collect()
    }

    /// The bytes that a bit-field touches.
    fn bit_field(self, member: &Die<'_>, ty: &Die<'_>) -> Option<Range<u64>> {
        let bits = member.number(dw::DW_AT_bit_size)?;
        // Before DWARF 4, and often in it, the offset counts down from the top bit of a storage unit.
        let from_the_top = || {
            let unit = member.number(dw::DW_AT_byte_size).or_else(|| self.size(ty))?;
            let top = member.member_offset()?.checked_add(unit)?.checked_mul(8)?;
            top.checked_add_signed(member.signed(dw::DW_AT_bit_offset)?.checked_neg()?)?.checked_sub(bits)
        };
        let first = member.number(dw::DW_AT_data_bit_offset).or_else(from_the_top)?;
        Some(first / 8..first.checked_add(bits)?.div_ceil(8))
    }

    fn member_size(self, member: &Member<'_>) -> Option<u64> {
        member.bit_field_bytes.or_else(|| self.size(&member.ty))
    }

    fn role(self, ty: &Die<'_>) -> Role {
        let role = |ty: &Die<'_>| Some(library::role(&ty.qualified_name()?, self.language));
        // An anonymous union in a wrapper is as private as the wrapper.
        let inherited = || role(&ty.scope().filter(Die::is_record)?).filter(|role| *role == Role::Wrapper);
        role(ty).or_else(inherited).unwrap_or(Role::Own)
    }
}

fn is_alias(ty: &Die<'_>) -> bool {
    matches!(
        ty.tag(),
        dw::DW_TAG_typedef
            | dw::DW_TAG_const_type
            | dw::DW_TAG_volatile_type
            | dw::DW_TAG_restrict_type
            | dw::DW_TAG_atomic_type
    )
}

pub(crate) fn is_pointer(ty: &Die<'_>) -> bool {
    matches!(ty.tag(), dw::DW_TAG_pointer_type | dw::DW_TAG_reference_type | dw::DW_TAG_rvalue_reference_type)
}

fn has_members(ty: &Die<'_>) -> bool {
    ty.is_record() || matches!(ty.tag(), dw::DW_TAG_variant_part | dw::DW_TAG_variant)
}
