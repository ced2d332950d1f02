//! The answers to questions about data and languages.

/// Some bytes of a program's data, as its source declares them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Variable {
    /// `stats.curr_items`, `routes[].turn`, `header.{rx,tx}`. Indices are left empty, so that a name is stable.
    pub name: String,
    pub access: Access,
    /// The bytes hold bit-fields.
    pub bit_field: bool,
    /// How many distinct scalar fields or elements the bytes cover.
    pub scalars: u32,
    /// The bytes are part of a lock, condition variable, once flag or semaphore, not of the data that it guards.
    pub synchronisation: bool,
}

/// How the declared type says that the bytes are to be accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Atomic,
    Volatile,
    /// The type is known and is neither. Atomic built-ins may still be applied to it.
    Plain,
    /// There is no type, or it is one that stands for other types, such as raw bytes, or it is C in
    /// DWARF 4, which has no way to say `_Atomic`.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Language {
    C,
    Cpp,
    Rust,
    Go,
    Unknown,
}
