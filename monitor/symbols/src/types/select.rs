//! The reverse of describing: finds the bytes that a path such as `.routes[].turn` names.

use gimli::constants as dw;

use super::library::Role;
use super::{Types, has_members};
use crate::dwarf::Die;

/// A path through large arrays yields only their first elements.
const MAX_SELECTED: usize = 4096;

/// Each way to read a query as a name and a path. There are several because Go's names hold dots.
pub(crate) fn splits(query: &str) -> impl Iterator<Item = (&str, &str)> {
    query.match_indices(['.', '[']).map(|(at, _)| at).chain([query.len()]).map(|at| query.split_at(at))
}

impl Types<'_> {
    /// Offsets and sizes. `[]` stands for every element, `[3]` for one, and `.{a,b}` for two members.
    pub fn select(self, ty: &Die<'_>, path: &str) -> Vec<(u64, u64)> {
        self.try_select(ty, path).unwrap_or_default()
    }

    fn try_select(self, ty: &Die<'_>, path: &str) -> Option<Vec<(u64, u64)>> {
        let inner = self.deeper()?;
        if path.is_empty() {
            return Some(vec![(0, self.size(ty).filter(|size| (1..u64::MAX).contains(size))?)]);
        }
        if let Some(listed) = path.strip_prefix(".{").and_then(|rest| rest.strip_suffix('}')) {
            return Some(listed.split(',').flat_map(|name| inner.select(ty, &format!(".{name}"))).collect());
        }
        let ty = self.strip(ty)?;
        match ty.tag() {
            dw::DW_TAG_array_type => inner.select_elements(&ty, path),
            _ if has_members(&ty) => inner.select_members(&ty, path),
            _ => None,
        }
    }

    fn select_elements(self, ty: &Die<'_>, path: &str) -> Option<Vec<(u64, u64)>> {
        let array = self.array(ty)?;
        let count = array.count.unwrap_or(1);
        let (index, rest) = path.strip_prefix('[')?.split_once(']')?;
        let indices = match index {
            "" => 0..count,
            _ => index.parse().ok().filter(|index| *index < count && array.dimensions == 1).map(|at| at..at + 1)?,
        };
        let rest = (1..array.dimensions).fold(rest, |rest, _| rest.strip_prefix("[]").unwrap_or(rest));
        let start = indices.start.checked_mul(array.element_size)?;
        if rest.is_empty() {
            return Some(vec![(start, (indices.end - indices.start).checked_mul(array.element_size)?)]);
        }
        let inside = self.select(&array.element, rest);
        let starts = indices.take(MAX_SELECTED).filter_map(|index| index.checked_mul(array.element_size));
        let selected: Vec<_> =
            starts.flat_map(|start| shifted(inside.iter().copied(), start)).take(MAX_SELECTED).collect();
        self.fuel.burn(selected.len())?;
        Some(selected)
    }

    fn select_members(self, ty: &Die<'_>, path: &str) -> Option<Vec<(u64, u64)>> {
        let role = self.role(ty);
        if role == Role::Buffer {
            return self.try_select(&self.first_argument(ty)?, path);
        }
        let members = self.members(ty)?;
        let selected = members.iter().flat_map(|member| {
            let rest = member.name.as_ref().and_then(|name| path.strip_prefix('.')?.strip_prefix(name.as_str()));
            let inside = match rest {
                Some("") => {
                    self.member_size(member).filter(|size| *size < u64::MAX).map(|size| (0, size)).into_iter().collect()
                }
                Some(rest) if rest.starts_with(['.', '[']) => self.select(&member.ty, rest),
                _ if member.name.is_none() || role != Role::Own => self.select(&member.ty, path),
                _ => Vec::new(),
            };
            shifted(inside, member.offset)
        });
        Some(selected.take(MAX_SELECTED).collect())
    }
}

fn shifted(fields: impl IntoIterator<Item = (u64, u64)>, by: u64) -> impl Iterator<Item = (u64, u64)> {
    fields.into_iter().filter_map(move |(offset, size)| Some((offset.checked_add(by)?, size)))
}
