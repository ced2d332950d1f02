//! Tests on programs that are compiled from `tests/fixtures`.

mod calls;
mod common;
mod damage;
mod layout;
mod names;
mod scan;
mod unwind;
