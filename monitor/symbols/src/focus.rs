//! From the names that a user types to addresses.

use std::collections::HashMap;
use std::ops::Range;
use std::path::{Component, Path, PathBuf};

use gimli::constants as dw;
use racewatch_code::SymbolKind;
use racewatch_model::FileAddr;

use crate::dwarf::{DebugInfo, Die, Unit};
use crate::limits::Fuel;
use crate::types::{Types, splits};
use crate::{Symbols, names};

impl Symbols {
    /// The bytes of the globals called `current_time`, `stats.curr_items`, `routes[].turn` or `routes[3]`.
    pub fn variable_named(&self, query: &str) -> Vec<Range<FileAddr>> {
        let query = query.trim();
        let mut ranges = self.symbols_named(query, SymbolKind::Data);
        let words: Vec<String> = splits(query).map(|(name, _)| names::key_word(name)).collect();
        for variable in self.units().flat_map(Unit::globals) {
            if variable.name().is_some_and(|name| words.iter().any(|word| name.ends_with(word))) {
                ranges.extend(selected_bytes(&variable, query).unwrap_or_default());
            }
        }
        tidy(ranges)
    }

    /// The code of `conn_close`, `Foo::bar` or `main.(*server).count`, with its clones and inlined instances.
    pub fn function_named(&self, query: &str) -> Vec<Range<FileAddr>> {
        let query = query.trim();
        let word = names::key_word(query);
        let mut ranges = self.symbols_named(query, SymbolKind::Function);
        let is_match = |function: &Die<'_>| {
            function.name().is_some_and(|name| name.contains(&word))
                && (function.qualified_name().is_some_and(|name| names::matches(&name, query))
                    || function.linkage_name().is_some_and(|symbol| names::symbol_matches(&symbol, query)))
        };
        for unit in self.units() {
            let mut verdicts = HashMap::new();
            let is_code = |tag| matches!(tag, dw::DW_TAG_subprogram | dw::DW_TAG_inlined_subroutine);
            unit.each(is_code, |instance, fuel| {
                let code = instance.ranges(fuel);
                if !code.is_empty() {
                    let function = instance.reference(dw::DW_AT_abstract_origin).unwrap_or(instance);
                    if *verdicts.entry(function.id()).or_insert_with(|| is_match(&function)) {
                        ranges.extend(code);
                    }
                }
            });
        }
        tidy(ranges)
    }

    /// The code of a source line, with the calls on it that were inlined. `file` is the end of a path.
    pub fn line(&self, file: &str, line: u32) -> Vec<Range<FileAddr>> {
        let file: PathBuf = Path::new(file.trim()).components().filter(|part| *part != Component::CurDir).collect();
        let mut ranges = Vec::new();
        for unit in self.units().filter(|_| file.file_name().is_some() && line != 0) {
            let is_match = |index: &u64| unit.file(*index).is_some_and(|path| Path::new(&path).ends_with(&file));
            let files: Vec<u64> = (0..=unit.file_count()).filter(is_match).collect();
            if files.is_empty() {
                continue;
            }
            let is_here = |file: u64, number: u64| number == u64::from(line) && files.binary_search(&file).is_ok();
            let rows = unit.lines().iter().filter(|(_, row)| is_here(row.file.into(), row.number.into()));
            ranges.extend(rows.map(|(range, _)| range.clone()));
            unit.each(
                |tag| tag == dw::DW_TAG_inlined_subroutine,
                |call, fuel| {
                    let site = call.number(dw::DW_AT_call_file).zip(call.number(dw::DW_AT_call_line));
                    if site.is_some_and(|(file, number)| is_here(file, number)) {
                        ranges.extend(call.ranges(fuel));
                    }
                },
            );
        }
        tidy(ranges)
    }

    /// The offset and size of `conn.refcount` within a `conn`. There are several if the path crosses an array.
    pub fn field_named(&self, query: &str) -> Vec<(u64, u64)> {
        let mut fields = Vec::new();
        for unit in self.units() {
            let fuel = Fuel::for_one_question();
            for (name, path) in splits(query.trim()).filter(|(_, path)| !path.is_empty()) {
                let plain = names::without_generics(name);
                let candidates = unit.types_named(plain.rsplit("::").next().unwrap_or_default());
                for ty in candidates.filter(|ty| ty.qualified_name().is_some_and(|full| names::matches(&full, name))) {
                    fields.extend(Types::new(unit.language(), &fuel).select(&ty, path));
                }
            }
            fields.sort_unstable();
            fields.dedup();
        }
        fields
    }

    fn units(&self) -> impl Iterator<Item = Unit<'_>> {
        self.dwarf().into_iter().flat_map(DebugInfo::units)
    }

    fn symbols_named(&self, query: &str, kind: SymbolKind) -> Vec<Range<u64>> {
        let word = names::key_word(query);
        let is_match = |symbol: &str| symbol.contains(&word) && names::symbol_matches(symbol, query);
        let symbols = self.images().flat_map(|image| image.find_symbols(is_match)).filter(|symbol| symbol.kind == kind);
        symbols.map(|symbol| symbol.range.start.0..symbol.range.end.0).collect()
    }
}

fn selected_bytes(variable: &Die<'_>, query: &str) -> Option<Vec<Range<u64>>> {
    let (qualified, ty, fuel) = (variable.qualified_name()?, variable.type_of()?, Fuel::for_one_question());
    let (_, path) = splits(query).find(|(name, _)| names::matches(&qualified, name))?;
    let fields = Types::new(variable.unit.language(), &fuel).select(&ty, path);
    let pieces = variable.static_pieces();
    let overlaps = pieces.iter().flat_map(|piece| {
        fields.iter().filter_map(|(offset, size)| {
            let start = offset.saturating_sub(piece.offset);
            let end = offset.checked_add(*size)?.checked_sub(piece.offset)?.min(piece.size.unwrap_or(u64::MAX));
            Some(piece.address()?.checked_add(start)?..piece.address()?.checked_add(end)?)
        })
    });
    Some(overlaps.collect())
}

/// Sorted, without empty ranges, and with those that overlap joined.
fn tidy(mut ranges: Vec<Range<u64>>) -> Vec<Range<FileAddr>> {
    ranges.retain(|range| !range.is_empty());
    ranges.sort_by_key(|range| range.start);
    ranges.dedup_by(|next, kept| {
        let overlaps = next.start < kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    ranges.into_iter().map(|range| FileAddr(range.start)..FileAddr(range.end)).collect()
}
