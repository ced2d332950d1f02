//! Tells a direct assignment from an atomic built-in or a volatile cast without the source, by GCC's columns.
//!
//! GCC marks the column at which each statement starts, and gives a store the column of its `=`. If the room between
//! the two is just what the variable's name takes, there is none for a cast or a macro around it. A store that a macro
//! makes has the column of the statement itself.

use gimli::constants as dw;
use racewatch_model::FileAddr;

use crate::dwarf::Die;
use crate::limits::Fuel;
use crate::types::{Types, is_pointer};
use crate::{Language, Symbols};

const BUILT_INS: [&str; 4] = ["__atomic_store_n", "__atomic_store", "__atomic_clear", "__sync_lock_release"];
const BEFORE_A_CALL: [&str; 4] = ["", "(void)", "(void) ", "return "];

impl Symbols {
    /// Whether the store at `at` is written as `variable = …`, `variable += …` or the like. In doubt it is not.
    pub fn assigns_directly(&self, at: FileAddr, variable: &str) -> bool {
        let (language, fuel) = (self.language(at), Fuel::for_one_question());
        let fits = || {
            let unit = self.dwarf()?.unit_at(at.0).filter(|unit| unit.gcc_version().is_some())?;
            let width = unit.room_before(at.0).filter(|&width| !may_be_built_in(width, language))?;
            let function = unit.function_at(at.0)?;
            let scope = function.inlined_at(at.0).pop().unwrap_or(function);
            let lengths = spellings(variable, &scope.own_variables(&fuel)?, Types::new(language, &fuel))?;
            Some(lengths.iter().any(|&length| width == length || width == length + 1))
        };
        fits() == Some(true) && !fuel.is_spent()
    }
}

/// A call has the column of its name in C, and of its parenthesis in C++.
fn may_be_built_in(width: usize, language: Language) -> bool {
    let names = if language == Language::Cpp { &BUILT_INS[..] } else { &[""] };
    BEFORE_A_CALL.iter().any(|before| names.iter().any(|name| before.len() + name.len() == width))
}

/// The lengths of the ways to name the variable, by itself or through one of the `locals`.
/// None if one of those could make the access volatile.
fn spellings(variable: &str, locals: &[Die], types: Types) -> Option<Vec<usize>> {
    let unqualified = variable.rsplit("::").next().filter(|name| !name.contains(['[', '*']))?;
    let mut lengths = vec![unqualified.len()];
    for local in locals {
        let Some(pointer) = types.strip(&local.type_of()?).filter(is_pointer) else { continue };
        let Some(pointee) = pointer.type_of() else { continue };
        if types.is_qualified(&pointee)? {
            return None;
        }
        let arrow = if pointer.tag() == dw::DW_TAG_pointer_type { "->" } else { "." };
        let name = local.name().unwrap_or_default();
        for path in unqualified.match_indices('.').map(|(dot, _)| &unqualified[dot + 1..]) {
            if types.has_member(&pointee, path.split('.').next()?) {
                lengths.push(name.len() + arrow.len() + path.len());
                lengths.extend((name == "this").then_some(path.len()));
            }
        }
    }
    Some(lengths)
}
