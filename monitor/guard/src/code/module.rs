//! An ELF file that the target has mapped.

use std::cell::{OnceCell, RefCell};
use std::ops::Range;

use racewatch_code::Image;
use racewatch_model::{FileAddr, Reg, Registers};
use rustc_hash::FxHashMap;

use super::indirect;
use super::locks::Effect;

pub struct Module {
    pub image: Image,
    /// As the target sees it.
    pub path: String,
    /// Runtime address minus file address.
    pub bias: u64,
    exception_tables: OnceCell<FxHashMap<FileAddr, FileAddr>>,
    crossings: OnceCell<Vec<(u64, FileAddr)>>,
    pub(super) lock_effects: RefCell<FxHashMap<(FileAddr, u8), Effect>>,
}

/// How an instruction finds the canonical frame address, which names one call of its function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameAddress {
    pub base: Reg,
    pub offset: i32,
}

impl FrameAddress {
    /// Nothing but the return address is on the stack.
    pub const BARE: Self = Self { base: Reg::RSP, offset: 8 };
}

impl Module {
    pub fn new(image: Image, path: String, bias: u64) -> Self {
        Self {
            image,
            path,
            bias,
            exception_tables: OnceCell::new(),
            crossings: OnceCell::new(),
            lock_effects: RefCell::default(),
        }
    }

    pub fn runtime_address(&self, address: u64) -> u64 {
        address.wrapping_add(self.bias)
    }

    pub(super) fn exception_table(&self, function: FileAddr) -> Option<FileAddr> {
        self.exception_tables.get_or_init(|| indirect::exception_tables(&self.image)).get(&function).copied()
    }

    /// The target and the source of each branch from elsewhere into the middle of `part`.
    pub(super) fn crossings_into(&self, part: &Range<FileAddr>) -> &[(u64, FileAddr)] {
        let all = self.crossings.get_or_init(|| indirect::crossings(&self.image));
        let position = |at: FileAddr| all.partition_point(|crossing| crossing.0 < at.0);
        all.get(position(part.start)..position(part.end)).unwrap_or_default()
    }

    /// Unwinds a made-up frame whose registers lie far apart, so that the result shows which one it came from.
    pub fn frame_address(&self, at: u64) -> Option<FrameAddress> {
        let mut regs = Registers::default();
        (regs[Reg::RSP], regs[Reg::RBP]) = (1 << 36, 1 << 40);
        let frame = self.image.unwind(FileAddr(at), &regs, &mut |_| Some(1))?[Reg::RSP];
        [Reg::RSP, Reg::RBP].into_iter().find_map(|base| {
            let offset = frame.checked_sub(regs[base]).filter(|&offset| offset < 1 << 30)?;
            Some(FrameAddress { base, offset: offset as i32 })
        })
    }
}
