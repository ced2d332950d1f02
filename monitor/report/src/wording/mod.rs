//! What a report says, in plain text that every format lays out in its own way.
//!
//! Every string in a report may come from a target, so each passes through [`words::printable`] on its way out.

pub mod event;
pub mod finding;
pub mod stack;
pub mod summary;
pub mod waits;
pub mod words;
