//! What a collision means. These rules alone decide who gets paged, so they are kept apart to be audited.
//!
//! A collision proves that nothing ordered two accesses. It does not prove a bug: on x86 an atomic load or a release
//! store is a plain `mov`, and may leave no trace in the debug information. So a collision is `confirmed` only if
//! something rules that out, `benign` if something explains it, and `suspected` otherwise.

use racewatch_model::report::{Kind, Verdict};
use racewatch_model::{Access, Form};

/// Whose code made the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Program,
    /// A library function that copies or fills what its caller names, such as `memcpy`.
    Copy,
    /// One that searches, such as `strlen`, and may read past the end of what it is given.
    Scan,
    /// One that is documented as unsafe for threads, such as `gmtime`, or a Go map operation.
    Unsafe,
    /// The allocator, the thread library, Go's scheduler and collector.
    Runtime,
}

/// What the debug information says about the bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Declared {
    /// An atomic type, or part of a lock.
    Synchronisation,
    Volatile,
    Plain {
        bit_field: bool,
        several: bool,
    },
    #[default]
    Unknown,
}

/// What the function, the language or the source line says about the access.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Written {
    /// It is inlined from an atomic operation, or from a lock's implementation.
    AsAtomic,
    /// Go makes every atomic store with `xchg`, so a plain store is not one.
    InGo,
    /// Rust's atomic and volatile operations always leave an inlined frame, and there is none.
    InRust,
    /// It is inlined from the C++ standard library, whose atomic operations all say so in their names.
    InStandardLibrary,
    /// The source line names the variable and calls nothing that could be an atomic operation.
    AsPlain,
    #[default]
    Unknown,
}

/// What the reader does next to find out whether it read stale data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Validation {
    #[default]
    None,
    /// Some way on it makes a compare-and-swap, or checks a word that the writer goes on to change.
    Possible,
    /// It does so at once.
    Prompt,
}

/// One side of a collision.
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub access: Access,
    pub size: u64,
    pub code: Code,
    pub written: Written,
    pub validation: Validation,
}

/// What holds at a side's site have shown, in this collision or in others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conduct {
    /// It is the load or the store of a load-modify-store.
    pub updates: bool,
    /// A thread stood before that load, bound to make the store, and another thread changed the bytes.
    pub loses_updates: bool,
    /// How often a store was about to write the value that was there already, and whether ever another.
    pub repeats: u32,
    pub changes: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Evidence {
    pub sides: [Side; 2],
    pub declared: Declared,
    pub conduct: [Conduct; 2],
    /// The bytes have been seen with two different values.
    pub varies: bool,
    /// Some site changes them with a locked instruction, spins on them, or uses them as a sequence number.
    pub synchronises: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub kind: Kind,
    pub verdict: Verdict,
    pub reason: &'static str,
    /// No further holds at these sites are likely to change it.
    pub conclusive: bool,
    /// It rests on what the variable is, and so holds for the sites' other partners too.
    pub is_general: bool,
}

/// So many redundant stores, with no other, are taken to mean that a site always stores the same.
pub(crate) const REPEATS: u32 = 3;

pub fn rule(evidence: &Evidence) -> Ruling {
    let (kind, verdict, reason) = lost_update(evidence)
        .or_else(|| explanation(evidence).map(|reason| (Kind::DataRace, Verdict::Benign, reason)))
        .or_else(|| proof(evidence).map(|reason| (Kind::DataRace, Verdict::Confirmed, reason)))
        .unwrap_or((Kind::DataRace, Verdict::Suspected, doubt(evidence)));
    let may_lose_updates = evidence.updates_against_a_write(|conduct| conduct.updates && !conduct.loses_updates);
    let may_be_redundant = verdict == Verdict::Suspected
        && !evidence.varies()
        && evidence.sides.iter().any(|side| side.access.stored.is_some() && side.code == Code::Program);
    Ruling {
        kind,
        verdict,
        reason,
        conclusive: verdict == Verdict::Confirmed || !(may_lose_updates || may_be_redundant),
        is_general: verdict != Verdict::Benign
            || evidence.declared == Declared::Synchronisation
            || evidence.synchronises,
    }
}

impl Evidence {
    fn any(&self, test: impl Fn(&Side) -> bool) -> bool {
        self.sides.iter().any(test)
    }

    fn varies(&self) -> bool {
        self.varies || self.conduct.iter().any(|conduct| conduct.changes)
    }

    fn is_declared_atomic(&self) -> bool {
        self.declared == Declared::Synchronisation || self.any(|side| side.written == Written::AsAtomic)
    }

    fn updates_against_a_write(&self, test: impl Fn(&Conduct) -> bool) -> bool {
        let against = |ours: usize, theirs: usize| test(&self.conduct[ours]) && self.sides[theirs].access.writes();
        !self.any(|side| side.code == Code::Runtime) && (against(0, 1) || against(1, 0))
    }
}

/// A collision alone is not enough here: the store that releases a ticket lock is an update too, and the next owner's
/// can follow it at once. The other write must fall after the point at which the load could have been made.
fn lost_update(evidence: &Evidence) -> Option<(Kind, Verdict, &'static str)> {
    evidence.updates_against_a_write(|conduct| conduct.loses_updates).then(|| match evidence.is_declared_atomic() {
        true => (
            Kind::AtomicityViolation,
            Verdict::Suspected,
            "An atomic load is followed by a separate atomic store, and another thread wrote in between, so updates get lost; \
             unless the value is meant to be approximate, use one read-modify-write operation such as fetch_add.",
        ),
        false => (
            Kind::DataRace,
            Verdict::Confirmed,
            "A thread was about to load, modify and store these bytes with no atomic instruction when another thread wrote them, \
             so updates get lost.",
        ),
    })
}

fn explanation(evidence: &Evidence) -> Option<&'static str> {
    let is_runtime = |side: &Side| side.code == Code::Runtime;
    let is_go = evidence.any(|side| side.written == Written::InGo);
    let mut stores = evidence.sides.iter().zip(&evidence.conduct).filter(|(side, _)| side.access.writes());
    Some(match () {
        _ if evidence.declared == Declared::Synchronisation => "The variable is an atomic or part of a lock.",
        _ if evidence.any(|side| side.written == Written::AsAtomic) => "The access is an atomic operation.",
        _ if evidence.synchronises || evidence.any(|side| side.access.form == Form::Atomic) => {
            "The word is used for synchronisation: with locked instructions, in a spin loop or as a sequence number."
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

fn proof(evidence: &Evidence) -> Option<&'static str> {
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
        _ if evidence
            .any(|side| side.code == Code::Copy || side.code == Code::Program && side.access.form == Form::Bulk) =>
        {
            "One side is a block copy, which cannot be atomic, and no reader checks afterwards that the data was whole."
        }
        _ if evidence.any(is_wide) => {
            "One side stores several words at once, which cannot be atomic, and no reader checks afterwards."
        }
        _ if bit_field && (is_update(0) || is_update(1)) => {
            "The bytes are bit-fields, and a store to one rewrites its neighbours."
        }
        _ if evidence.any(|side| side.written == Written::InGo && side.access.writes()) => {
            "The write is a plain store, which Go never uses for an atomic operation."
        }
        _ if is_plain && evidence.any(|side| side.written == Written::InRust) => {
            "The type is not atomic and the Rust code uses no atomic or volatile operation on it."
        }
        _ if is_plain && evidence.any(|side| side.written == Written::InStandardLibrary && side.access.writes()) => {
            "The write is the C++ standard library's, whose containers and smart pointers need a lock when threads share them."
        }
        _ if evidence.any(|side| side.code == Code::Unsafe && side.access.writes())
            && evidence.any(|side| side.code == Code::Program) =>
        {
            "A library function that is not safe for threads rewrote its static buffer while the program was using it."
        }
        _ if is_plain && evidence.any(|side| side.written == Written::AsPlain) => {
            "The type is not atomic and the source line accesses it directly."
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
        Declared::Volatile => {
            "Nothing ordered the two accesses; the variable is volatile, so the race may be deliberate."
        }
        Declared::Plain { .. } => {
            "Nothing ordered the two accesses and the type is not atomic, but atomic built-ins would look the same."
        }
        _ => "Nothing ordered the two accesses, but with no type information they cannot be told from atomic ones.",
    }
}
