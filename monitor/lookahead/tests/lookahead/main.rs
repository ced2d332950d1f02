//! Looking ahead through real compiler output, with the file's own data standing in for a live process.

mod accesses;
mod regions;
mod semantics;
mod support;
