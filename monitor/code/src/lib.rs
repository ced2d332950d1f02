//! The cheap view of an ELF file: layout, functions, names, instructions and unwinding, all without DWARF.
//!
//! Files come from the targets and are trusted in nothing. They are read with `pread`, never mapped, and each table
//! is loaded on first use. A damaged table makes its lookups return `None`.

pub mod calls;
mod cfi;
mod decode;
mod elf;
mod go;
mod image;
mod linkage;
pub mod scan;
mod source;
mod symbols;
mod unwind;

pub use decode::{is_locked, is_write};
pub use elf::Error;
pub use image::Image;
pub use symbols::{Symbol, SymbolKind};
