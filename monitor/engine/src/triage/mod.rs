//! What a collision means. These rules alone decide who gets paged, so they are kept apart to be audited.
//!
//! A collision proves that nothing ordered two accesses. It does not prove a bug: on x86 an atomic load or a release
//! store is a plain `mov`, and may leave no trace in the debug information. So a collision is `confirmed` only if
//! something rules that out, `benign` if something explains it, and `suspected` otherwise.

mod order;
mod race;
mod region;

use racewatch_model::report::{Kind, Verdict};
use racewatch_model::{Access, Form, Shape};
use serde::{Deserialize, Serialize};

pub use self::order::Disorder;

/// Whose code made the access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Written {
    /// It is inlined from an atomic operation, or from a lock's implementation.
    AsAtomic,
    /// Go makes every atomic store with `xchg`, so a plain store is not one.
    InGo,
    /// Rust's atomic and volatile operations always leave an inlined frame, and there is none.
    InRust,
    /// It is inlined from the C++ standard library, whose atomic operations all say so in their names.
    InStandardLibrary,
    /// It is to the two pointers of a `shared_ptr` or `weak_ptr` itself.
    InSmartPointer,
    /// The source line names the variable and calls nothing that could be an atomic operation.
    AsPlain,
    /// GCC's columns leave room for the variable's name before the `=`, and for no cast or macro.
    Assigned,
    /// GCC has made it an operand of an arithmetic instruction, which it does with no atomic or volatile access.
    Folded,
    /// GCC has moved a later store of the source ahead of it. It moves nothing across an atomic access, but may do so
    /// across a volatile one.
    Moved,
    #[default]
    Unknown,
}

/// What the reader does next to find out whether it read stale data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Validation {
    #[default]
    None,
    /// Some way on it makes a compare-and-swap, or checks a word that the writer goes on to change.
    Possible,
    /// It does so at once.
    Prompt,
}

/// One side of a collision.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Side {
    pub access: Access,
    pub size: u64,
    pub code: Code,
    pub written: Written,
    pub validation: Validation,
}

/// What holds at a side's site have shown, in this collision or in others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conduct {
    /// It is the load or the store of a load-modify-store.
    pub updates: bool,
    /// A thread stood before that load, bound to make the store, and another thread changed the bytes.
    pub loses_updates: bool,
    /// How often a store was about to write the value that was there already, and whether ever another.
    pub repeats: u32,
    pub changes: bool,
    /// It is a load that comes after another, tested load of the same bytes.
    #[serde(default)]
    pub follows_test: bool,
}

/// What the two threads were about.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Story {
    Race,
    /// They took turns on the bytes, but never collided.
    NearMiss,
    Order(Disorder),
    /// The first side opens a region, which the other breaks.
    Region {
        shape: Shape,
        last: Side,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub story: Story,
    pub sides: [Side; 2],
    pub declared: Declared,
    pub conduct: [Conduct; 2],
    /// The bytes have been seen with two different values.
    pub varies: bool,
    /// Some site changes them with a locked instruction or before a fence, spins on them, or uses them as a sequence number.
    pub synchronises: bool,
    /// An end of the region and the other thread's access form a confirmed race.
    pub races: bool,
    /// The side is a store that had been made already, each time that the two met.
    #[serde(default)]
    pub is_done: [bool; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub kind: Kind,
    pub verdict: Verdict,
    pub reason: &'static str,
    /// Names in braces stand for places in the source.
    pub fix: &'static str,
    /// The accesses form a data race, whatever else they are.
    pub is_race: bool,
    /// No further holds at these sites are likely to change it.
    pub conclusive: bool,
    /// It rests on what the variable is, and so holds for the sites' other partners too.
    pub is_general: bool,
    /// There has been no collision yet, and holds should try for one.
    pub wants_witness: bool,
}

/// So many redundant stores, with no other, are taken to mean that a site always stores the same.
pub(crate) const REPEATS: u32 = 3;

pub fn rule(evidence: &Evidence) -> Ruling {
    match evidence.story {
        Story::Race => race::rule(evidence),
        Story::NearMiss => race::near_miss(evidence),
        Story::Order(disorder) => order::rule(evidence, disorder, race::rule(evidence)),
        Story::Region { shape, last } => region::rule(evidence, shape, last),
    }
}

impl Evidence {
    fn any(&self, test: impl Fn(&Side) -> bool) -> bool {
        self.sides.iter().any(test)
    }

    fn varies(&self) -> bool {
        self.varies || self.conduct.iter().any(|conduct| conduct.changes)
    }

    /// Whether side `n` may be a release, which the other thread saw with a load that was not watched before it went on.
    fn may_hand_over(&self, n: usize) -> bool {
        let Side { access, code, .. } = self.sides[1 - n];
        let is_copy = code != Code::Program || access.form == Form::Bulk;
        self.is_done[n] && (access.writes() || is_copy || self.conduct[1 - n].follows_test)
    }

    fn is_declared_atomic(&self) -> bool {
        self.declared == Declared::Synchronisation || self.any(|side| side.written == Written::AsAtomic)
    }

    fn updates_against_a_write(&self, test: impl Fn(&Conduct) -> bool) -> bool {
        let against = |ours: usize, theirs: usize| test(&self.conduct[ours]) && self.sides[theirs].access.writes();
        !self.any(|side| side.code == Code::Runtime) && (against(0, 1) || against(1, 0))
    }
}
