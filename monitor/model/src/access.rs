//! Memory accesses: what an instruction does, and where one execution of it went.

use std::ops::Range;

use crate::report::Action;
use crate::{Addr, FileAddr, Pid, Reg, Registers, Site, Tid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
}

/// How to work out, from the registers just before an instruction, which bytes it touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub base: Option<Reg>,
    pub index: Option<Reg>,
    pub scale: u8,
    pub displacement: u64,
    /// The displacement is a file address, so the module's load bias is added.
    pub relocated: bool,
    pub length: Length,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    Bytes(u32),
    In(Reg),
}

impl Operand {
    /// The displacement in a process that has loaded the module with `bias`.
    pub fn displacement_at(&self, bias: u64) -> u64 {
        self.displacement.wrapping_add(if self.relocated { bias } else { 0 })
    }

    pub fn address(&self, registers: &Registers, bias: u64) -> Addr {
        let value = |reg: Option<Reg>| reg.map_or(0, |reg| registers[reg]);
        let indexed = value(self.index).wrapping_mul(self.scale.into());
        Addr(self.displacement_at(bias).wrapping_add(value(self.base)).wrapping_add(indexed))
    }

    pub fn size(&self, registers: &Registers) -> u64 {
        match self.length {
            Length::Bytes(bytes) => bytes.into(),
            Length::In(reg) => registers[reg],
        }
    }

    /// Whether every execution touches the same bytes.
    pub fn is_fixed(&self) -> bool {
        self.base.is_none() && self.index.is_none()
    }
}

/// Where a plain store takes its value from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stored {
    Register(Reg),
    Constant(u64),
}

/// One access that an instruction makes. A call to `memcpy` or its kin counts as making them itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub site: Site,
    pub action: Action,
    pub operand: Operand,
    pub form: Form,
    pub stored: Option<Stored>,
    /// The instruction that follows.
    pub next: FileAddr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// A load or a store.
    Plain,
    /// Reads, modifies and writes in one instruction, but with no `lock` prefix.
    Update,
    /// `lock`-prefixed, or `xchg`.
    Atomic,
    /// A string instruction, or a library call that copies, fills or scans.
    Bulk,
}

/// Names an [`Access`]: a call to `memcpy` is one site with two.
pub type AccessId = (Site, Action);

impl Access {
    pub fn id(&self) -> AccessId {
        (self.site, self.action)
    }

    pub fn writes(&self) -> bool {
        self.action == Action::Write
    }
}

/// A byte of memory, named so that all processes that share it agree.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Location {
    pub memory: Memory,
    pub offset: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Memory {
    /// A process's own; the offset is the address.
    Private(Pid),
    /// The file, or anonymous object, behind a shared mapping.
    Shared { device: u64, inode: u64 },
}

/// The bytes of one execution of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bytes {
    pub address: Addr,
    pub location: Location,
    pub size: u64,
    /// They lie in a module's data, so they stay the same variable for good.
    pub global: bool,
}

impl Bytes {
    fn offsets(&self) -> Range<u64> {
        self.location.offset..self.location.offset.saturating_add(self.size)
    }

    /// The bytes that both cover, at the addresses of `self`.
    pub fn overlap(&self, other: &Self) -> Option<Self> {
        let (ours, theirs) = (self.offsets(), other.offsets());
        let (start, end) = (ours.start.max(theirs.start), ours.end.min(theirs.end));
        (self.location.memory == other.location.memory && start < end).then(|| Self {
            address: Addr(self.address.0.wrapping_add(start - ours.start)),
            location: Location { offset: start, ..self.location },
            size: end - start,
            global: self.global,
        })
    }
}

/// The locks held at an access, as two small hash sets. Two locks can be mistaken for one, which costs a
/// candidate some rank and nothing else.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lockset {
    exclusive: u64,
    any: u64,
}

impl Lockset {
    pub fn insert(&mut self, lock: Location, shared: bool) {
        let owner = match lock.memory {
            Memory::Private(pid) => u64::from(pid.0),
            Memory::Shared { inode, .. } => inode,
        };
        let bit = 1 << ((lock.offset ^ owner << 48).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 58);
        self.any |= bit;
        self.exclusive |= if shared { 0 } else { bit };
    }

    pub fn excludes(&self, other: &Self) -> bool {
        self.exclusive & other.any != 0 || self.any & other.exclusive != 0
    }

    pub fn has_exclusive(&self) -> bool {
        self.exclusive != 0
    }
}

/// An access that a thread is expected to make soon, found by looking ahead from a sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub access: Access,
    /// None if the address rests on a value that had to be guessed.
    pub bytes: Option<Bytes>,
    pub locks: Lockset,
    /// For a store of a value that was computed from an earlier load of the same bytes: that load.
    pub source: Option<Source>,
    /// The thread touched these bytes shortly before: a hold before this access falls inside a region.
    pub continues: bool,
    /// The thread touches these bytes again shortly after: a hold after this access falls inside a region.
    pub opens: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub load: Access,
    /// No branch, call or fence lies between, so a thread at the load is sure to make the store.
    pub straight: bool,
}
