//! What guards need to know about a function: its control flow, its registers' values and its locks.

mod function;
mod indirect;
pub mod locks;
mod module;
mod paths;
pub mod values;

pub use function::{Function, Node};
pub use module::{FrameAddress, Module};
pub use paths::Nodes;
