//! What GCC's code for an access gives away. Atomic built-ins leave no trace in the debug information, but GCC keeps
//! each in a `mov` of its own, at its own place in the order of accesses.

use racewatch_engine::triage::Written;
use racewatch_lookahead::access;
use racewatch_model::{Access, FileAddr};

use super::catalogue::Entry;

/// From this version on, GCC merges volatile accesses into other instructions too.
const MERGES_VOLATILE: u32 = 16;

pub fn written(entry: &Entry, access: &Access) -> Option<Written> {
    let at = access.site.address;
    let version = entry.symbols.gcc_version(at)?;
    // It does turn some volatile decrements into one instruction, so only loads count.
    if version < MERGES_VOLATILE && !access.writes() && access::is_operand_of_arithmetic(&entry.module, at) {
        return Some(Written::Folded);
    }
    let line = |at: FileAddr| match &entry.symbols.frames(at)[..] {
        [only] => only.file.clone().zip(only.line),
        _ => None,
    };
    let (file, own) = line(at)?;
    let mut earlier = access::stores_just_before(&entry.module, at).into_iter().filter_map(line);
    earlier.any(|other| other.0 == file && other.1 > own).then_some(Written::Moved)
}
