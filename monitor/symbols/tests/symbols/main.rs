//! Tests on programs that are compiled from `tests/fixtures` as the tests run.

mod assignments;
mod code;
mod damage;
mod debug_files;
mod fixture;
mod source;
mod variables;
