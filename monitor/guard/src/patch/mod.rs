//! From hooks to machine code.
//!
//! A hooked instruction runs from a copy, with its hooks before it. Wherever control can come from the original code
//! to a moved instruction, a jump to the copy, a *door*, is written over it.

mod emit;
mod layout;
mod stub;

use std::collections::BTreeMap;
use std::rc::Rc;

use racewatch_model::Reg;

pub use self::emit::{Linked, Patch, link};
use self::layout::Layout;
use crate::Refusal;
use crate::code::{Function, Node};

/// An object's address: a constant plus multiples of registers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Key {
    pub terms: Vec<(Reg, i32)>,
    pub constant: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    Enter { key: Key, mode: u32 },
    Leave,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hook {
    /// The guard's position in the plan.
    pub guard: usize,
    pub step: Step,
}

#[derive(Clone, Debug, Default)]
pub struct Hooks {
    pub before: BTreeMap<Node, Vec<Hook>>,
    /// These run when a conditional branch to another function is taken.
    pub escaping: BTreeMap<Node, Vec<Hook>>,
}

/// A function whose hooks are known to fit.
pub struct Patched {
    pub function: Rc<Function>,
    hooks: Hooks,
    layout: Layout,
}

impl Patched {
    pub fn new(function: Rc<Function>, hooks: Hooks) -> Result<Self, Refusal> {
        let hooked = hooks.before.keys().chain(hooks.escaping.keys()).copied();
        if let Some(node) = hooked.clone().find(|&node| function.frame_address(node).is_none()) {
            return Err(Refusal::Unpatchable { at: function.address(node), why: "its stack frame cannot be found" });
        }
        let layout = Layout::arrange(&function, hooked.collect())?;
        Ok(Self { function, hooks, layout })
    }
}
