//! The integer registers of an x86-64 thread.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

/// A general-purpose register, numbered as instructions encode it (not as DWARF does).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "u8")]
pub struct Reg(pub u8);

impl TryFrom<u8> for Reg {
    type Error = &'static str;

    fn try_from(number: u8) -> Result<Self, Self::Error> {
        (number < 16).then_some(Self(number)).ok_or("there are 16 registers")
    }
}

impl Reg {
    pub const RAX: Self = Self(0);
    pub const RCX: Self = Self(1);
    pub const RDX: Self = Self(2);
    pub const RBX: Self = Self(3);
    pub const RSP: Self = Self(4);
    pub const RBP: Self = Self(5);
    pub const RSI: Self = Self(6);
    pub const RDI: Self = Self(7);
    pub const R8: Self = Self(8);
    pub const R9: Self = Self(9);
    pub const R10: Self = Self(10);
    pub const R11: Self = Self(11);
    pub const R12: Self = Self(12);
    pub const R13: Self = Self(13);
    pub const R14: Self = Self(14);
    pub const R15: Self = Self(15);

    /// The registers that a call leaves as they were, by the System V ABI.
    pub const PRESERVED: [Self; 6] = [Self::RBX, Self::RBP, Self::R12, Self::R13, Self::R14, Self::R15];

    /// The register's number in DWARF expressions and unwind tables.
    pub fn dwarf(self) -> u16 {
        [0, 2, 1, 3, 7, 6, 4, 5, 8, 9, 10, 11, 12, 13, 14, 15][usize::from(self.0)]
    }

    pub fn from_dwarf(number: u16) -> Option<Self> {
        (0..16).map(Self).find(|reg| reg.dwarf() == number)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub general: [u64; 16],
    pub ip: u64,
    pub flags: u64,
    /// The thread pointer: where thread-local storage is.
    pub fs_base: u64,
}

impl Index<Reg> for Registers {
    type Output = u64;

    fn index(&self, reg: Reg) -> &u64 {
        &self.general[usize::from(reg.0)]
    }
}

impl IndexMut<Reg> for Registers {
    fn index_mut(&mut self, reg: Reg) -> &mut u64 {
        &mut self.general[usize::from(reg.0)]
    }
}
