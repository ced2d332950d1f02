//! What a collision says about its two accesses: a data race, synchronisation, or something that could be either.

use racewatch_model::Form;
use racewatch_model::report::{Kind, Verdict};

use super::{Code, Declared, Evidence, REPEATS, Ruling, Side, Validation, Written};

pub(super) const LOST_UPDATE: &str = "A thread was about to load, modify and store these bytes with no atomic instruction \
    when another thread wrote them, so updates get lost.";
pub(super) const FIX: &str = "Hold one lock at {accesses}, or make every access to the variable atomic.";

pub(super) fn rule(evidence: &Evidence) -> Ruling {
    let (verdict, reason) = (loses_updates(evidence).then_some((Verdict::Confirmed, LOST_UPDATE)))
        .or_else(|| explanation(evidence).map(|reason| (Verdict::Benign, reason)))
        .or_else(|| proof(evidence).map(|reason| (Verdict::Confirmed, reason)))
        .unwrap_or((Verdict::Suspected, doubt(evidence)));
    let may_lose_updates = evidence.updates_against_a_write(|conduct| conduct.updates);
    let may_be_redundant = verdict == Verdict::Suspected
        && !evidence.varies()
        && evidence.sides.iter().any(|side| side.access.stored.is_some() && side.code == Code::Program);
    let may_be_handover = verdict == Verdict::Suspected && proof_from(evidence, &evidence.sides).is_some();
    Ruling {
        kind: Kind::DataRace,
        verdict,
        reason,
        fix: FIX,
        is_race: true,
        wants_witness: false,
        conclusive: verdict == Verdict::Confirmed || !(may_lose_updates || may_be_redundant || may_be_handover),
        is_general: verdict != Verdict::Benign
            || evidence.declared == Declared::Synchronisation
            || evidence.synchronises,
    }
}

pub(super) fn near_miss(evidence: &Evidence) -> Ruling {
    const UNORDERED: &str = "Threads take turns on the same objects with no common lock, and following two of them showed nothing \
        that orders them; they have not been caught at the same moment.";
    let (verdict, reason) = explanation(evidence).map_or((Verdict::Suspected, UNORDERED), |it| (Verdict::Benign, it));
    let wants_witness = verdict == Verdict::Suspected;
    Ruling { verdict, reason, conclusive: true, is_general: false, wants_witness, ..rule(evidence) }
}

/// A collision alone is not enough here: the store that releases a ticket lock is an update too, and the next owner's
/// can follow it at once. The other write must fall after the point at which the load could have been made.
/// With atomic accesses it is no data race, and is left to the rules for regions.
fn loses_updates(evidence: &Evidence) -> bool {
    evidence.updates_against_a_write(|conduct| conduct.loses_updates) && !evidence.is_declared_atomic()
}

pub(super) fn explanation(evidence: &Evidence) -> Option<&'static str> {
    let is_runtime = |side: &Side| side.code == Code::Runtime;
    let is_go = evidence.any(|side| side.written == Written::InGo);
    let mut stores = evidence.sides.iter().zip(&evidence.conduct).filter(|(side, _)| side.access.writes());
    Some(match () {
        _ if evidence.declared == Declared::Synchronisation => "The variable is an atomic or part of a lock.",
        _ if evidence.any(|side| side.written == Written::AsAtomic) => "The access is an atomic operation.",
        _ if evidence.synchronises || evidence.any(|side| side.access.form == Form::Atomic) => {
            "The word is used for synchronisation: with locked instructions or fences, in a spin loop or as a sequence number."
        }
        // A runtime's write against the program's access stays suspected: it may be a use after free.
        _ if evidence.sides.iter().all(is_runtime)
            || evidence.any(|side| is_runtime(side) && (is_go || !side.access.writes())) =>
        {
            "The access is the language runtime's, which synchronises by its own rules."
        }
        _ if evidence.any(|side| side.code == Code::Scan && !side.access.writes()) => {
            "A string function read these bytes, and such functions read past the end of a string."
        }
        _ if evidence.any(|side| side.validation == Validation::Prompt) => {
            "The reader checks afterwards that nothing changed, as with a sequence lock or a compare-and-swap loop."
        }
        _ if !evidence.varies() && stores.all(|(_, conduct)| conduct.repeats >= REPEATS && !conduct.updates) => {
            "Every store seen wrote the value that was there already."
        }
        _ => return None,
    })
}

/// That one access is plain proves nothing if the other may be the very store that handed the bytes over to it.
pub(super) fn proof(evidence: &Evidence) -> Option<&'static str> {
    let orders = |n: usize| evidence.may_hand_over(n) && proof_from(evidence, &evidence.sides[n..=n]).is_none();
    let unordered: Vec<_> = (0..2).filter(|&n| !orders(1 - n)).map(|n| evidence.sides[n]).collect();
    proof_from(evidence, &unordered)
}

/// A rule that rests on one side alone looks only at `sides`.
fn proof_from(evidence: &Evidence, sides: &[Side]) -> Option<&'static str> {
    let any = |test: &dyn Fn(&Side) -> bool| sides.iter().any(test);
    // A copy goes on to count through the pointer that it has read, so no later check can make it safe.
    if evidence.sides.iter().all(|side| side.written == Written::InSmartPointer) && evidence.varies() {
        return Some("One shared_ptr is changed while another thread uses it. Only its counts are safe for threads.");
    }
    let is_doubtful = evidence.any(|side| side.validation != Validation::None || side.code == Code::Runtime);
    if is_doubtful || !evidence.varies() || evidence.declared == Declared::Volatile {
        return None;
    }
    let (is_plain, bit_field, several) = match evidence.declared {
        Declared::Plain { bit_field, several } => (true, bit_field, several),
        _ => (false, false, false),
    };
    let is_update = |n: usize| evidence.sides[n].access.writes() && evidence.conduct[n].updates;
    // An atomic store of 16 bytes can be one vector move, and a wide load may be a search that reads past its end.
    let is_wide = |side: &Side| {
        side.code == Code::Program && side.access.writes() && (side.size > 16 || side.size == 16 && several)
    };
    Some(match () {
        _ if any(&|side| side.code == Code::Copy || side.code == Code::Program && side.access.form == Form::Bulk) => {
            "One side is a block copy, which cannot be atomic, and no reader checks afterwards that the data was whole."
        }
        _ if any(&is_wide) => {
            "One side stores several words at once, which cannot be atomic, and no reader checks afterwards."
        }
        _ if bit_field && (is_update(0) || is_update(1)) => {
            "The bytes are bit-fields, and a store to one rewrites its neighbours."
        }
        _ if any(&|side| side.written == Written::InGo && side.access.writes()) => {
            "The write is a plain store, which Go never uses for an atomic operation."
        }
        _ if is_plain && any(&|side| side.written == Written::InRust) => {
            "The type is not atomic and the Rust code uses no atomic or volatile operation on it."
        }
        _ if is_plain
            && any(&|side| {
                matches!(side.written, Written::InStandardLibrary | Written::InSmartPointer) && side.access.writes()
            }) =>
        {
            "The write is the C++ standard library's, whose containers and smart pointers need a lock when threads share them."
        }
        _ if evidence.any(|side| side.code == Code::Unsafe && side.access.writes())
            && evidence.any(|side| side.code == Code::Program) =>
        {
            "A library function that is not safe for threads rewrote its static buffer while the program was using it."
        }
        _ if evidence.sides.iter().all(|side| side.code == Code::Unsafe && side.access.writes()) => {
            "Two threads wrote at once inside a library function that is not safe for threads."
        }
        _ if is_plain && any(&|side| side.written == Written::AsPlain) => {
            "The type is not atomic and the source line accesses it directly."
        }
        _ if is_plain && any(&|side| side.written == Written::Assigned) => {
            "The type is not atomic, and the columns in the debug information show a direct assignment to it."
        }
        _ if is_plain && any(&|side| side.written == Written::Folded) => {
            "The type is not atomic, and the compiler has merged the access into another instruction, as it never does \
             with an atomic or volatile one."
        }
        _ => return None,
    })
}

fn doubt(evidence: &Evidence) -> &'static str {
    match evidence.declared {
        _ if evidence.any(|side| side.code == Code::Unsafe) => {
            "Nothing ordered the two accesses, and one is inside a library function that is not safe for threads."
        }
        _ if evidence.any(|side| side.code == Code::Runtime) => {
            "The runtime wrote bytes that the program was using, as it does when memory is used after being freed."
        }
        _ if evidence.any(|side| side.validation != Validation::None) => {
            "Nothing ordered the two accesses, but the reader may notice the change later and try again."
        }
        _ if proof_from(evidence, &evidence.sides).is_some() => {
            "One access is plain, and came right after the other thread's store; if that store is an atomic built-in \
             that hands the bytes over, the two are in order."
        }
        Declared::Volatile => {
            "Nothing ordered the two accesses; the variable is volatile, so the race may be deliberate."
        }
        Declared::Plain { .. } => {
            "Nothing ordered the two accesses and the type is not atomic, but atomic built-ins would look the same."
        }
        _ => "Nothing ordered the two accesses, but with no type information they cannot be told from atomic ones.",
    }
}
