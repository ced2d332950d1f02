//! What GCC's code for an access gives away. Atomic built-ins leave no trace in the debug information, but GCC keeps
//! each in a `mov` of its own, at its own place in the order of accesses.

use racewatch_engine::Surroundings;
use racewatch_engine::triage::Written;
use racewatch_lookahead::{Module, access};
use racewatch_model::{Access, FileAddr};
use racewatch_symbols::Symbols;

/// From this version on, GCC merges volatile accesses into other instructions too.
const MERGES_VOLATILE: u32 = 16;

pub fn surroundings(module: &Module, at: FileAddr) -> Surroundings {
    Surroundings {
        is_operand_of_arithmetic: access::is_operand_of_arithmetic(module, at),
        stores_just_before: access::stores_just_before(module, at),
    }
}

pub fn written(
    symbols: &Symbols,
    access: &Access,
    surroundings: &Surroundings,
    variable: Option<&str>,
) -> Option<Written> {
    let at = access.site.address;
    let version = symbols.gcc_version(at)?;
    // It does turn some volatile decrements into one instruction, so only loads count.
    if version < MERGES_VOLATILE && !access.writes() && surroundings.is_operand_of_arithmetic {
        return Some(Written::Folded);
    }
    let line = |at: FileAddr| match &symbols.frames(at)[..] {
        [only] => only.file.clone().zip(only.line),
        _ => None,
    };
    let mut earlier = surroundings.stores_just_before.iter().copied().filter_map(line);
    let is_moved = line(at).is_some_and(|(file, own)| earlier.any(|other| other.0 == file && other.1 > own));
    let is_assigned = access.writes() && variable.is_some_and(|variable| symbols.assigns_directly(at, variable));
    is_assigned.then_some(Written::Assigned).or(is_moved.then_some(Written::Moved))
}
