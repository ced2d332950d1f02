//! Memory accesses: what an instruction does, and where one execution of it went.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::report::Action;
use crate::{Addr, FileAddr, Link, Pid, Reg, Registers, Site, Tid};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Thread {
    pub pid: Pid,
    pub tid: Tid,
}

/// How to work out, from the registers just before an instruction, which bytes it touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operand {
    pub base: Option<Reg>,
    pub index: Option<Reg>,
    pub scale: u8,
    pub displacement: u64,
    /// The displacement is a file address, so the module's load bias is added.
    pub relocated: bool,
    /// The thread pointer is added.
    #[serde(default)]
    pub thread_local: bool,
    pub length: Length,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Length {
    Bytes(u32),
    In(Reg),
    /// A string function may stop early, so only its first byte is certain, and not even that if its limit is 0.
    FirstByte {
        unless_zero: Option<Reg>,
    },
}

impl Operand {
    /// The bytes at a displacement from one register, or at a fixed address.
    pub const fn at(base: Option<Reg>, displacement: u64, length: Length) -> Self {
        Self { base, index: None, scale: 1, displacement, relocated: false, thread_local: false, length }
    }

    /// The displacement in a process that has loaded the module with `bias`.
    pub fn displacement_at(&self, bias: u64) -> u64 {
        self.displacement.wrapping_add(if self.relocated { bias } else { 0 })
    }

    pub fn address(&self, registers: &Registers, bias: u64) -> Addr {
        let value = |reg: Option<Reg>| reg.map_or(0, |reg| registers[reg]);
        let indexed = value(self.index).wrapping_mul(self.scale.into());
        let origin = self.displacement_at(bias).wrapping_add(if self.thread_local { registers.fs_base } else { 0 });
        Addr(origin.wrapping_add(value(self.base)).wrapping_add(indexed))
    }

    pub fn size(&self, registers: &Registers) -> u64 {
        match self.length {
            Length::Bytes(bytes) => bytes.into(),
            Length::In(reg) => registers[reg],
            Length::FirstByte { unless_zero } => unless_zero.map_or(1, |limit| registers[limit].min(1)),
        }
    }

    /// The size, as far as it is known without the registers.
    pub fn least_size(&self) -> u64 {
        if let Length::Bytes(bytes) = self.length { bytes.into() } else { 1 }
    }

    /// Whether this is the operand of a repeated string instruction.
    pub fn is_counted(&self) -> bool {
        self.length == Length::In(Reg::RCX)
    }

    /// Whether every execution touches the same bytes.
    pub fn is_fixed(&self) -> bool {
        self.base.is_none() && self.index.is_none() && !self.thread_local
    }
}

/// Where a plain store takes its value from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stored {
    Register(Reg),
    Constant(u64),
}

/// One access that an instruction makes. A call to `memcpy` or its kin counts as making them itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub site: Site,
    pub action: Action,
    pub operand: Operand,
    pub form: Form,
    pub stored: Option<Stored>,
    /// Where the thread is right after the access. A tail call has no such place.
    pub next: Option<FileAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// A load or a store.
    Plain,
    /// Reads, modifies and writes in one instruction, but with no `lock` prefix.
    Update,
    /// `lock`-prefixed, or `xchg`.
    Atomic,
    /// A string instruction, or a library call that copies, fills or scans.
    Bulk,
    /// No access, but the way into a region: a thread here is about to make the region's first access to the bytes.
    /// Its action is `Acquire`, which keeps it apart from what the instruction really does.
    Entry(Link),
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

    pub fn entry(&self) -> Option<Link> {
        if let Form::Entry(link) = self.form { Some(link) } else { None }
    }

    /// Whether even a read by another thread conflicts with it.
    pub fn fears_reads(&self) -> bool {
        self.writes() || self.entry().is_some_and(Link::fears_reads)
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        match (self.entry(), other.entry()) {
            (None, None) => self.writes() || other.writes(),
            (Some(link), None) => link.fears_reads() != other.writes(),
            (None, Some(_)) => other.conflicts_with(self),
            (Some(_), Some(_)) => false,
        }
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

/// One execution of an access: caught by a trap, or foreseen by looking ahead from a sample.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Sighting {
    pub access: Access,
    /// None if the address rests on a value that had to be guessed.
    pub bytes: Option<Bytes>,
    pub locks: Lockset,
    /// For a store of a value that was computed from an earlier load of the same bytes: that load.
    pub source: Option<Source>,
    /// Roughly how many instructions ago the thread touched these bytes from another site, and in how many it will
    /// again. A short gap is the inside of a region, where a hold would widen the bug's window.
    pub gap_before: u32,
    pub gap_after: u32,
    /// The code is the C or Go runtime's. It serves every caller alike, so it is watched by address, never by site.
    pub in_runtime: bool,
    /// How likely it is that the site ever runs: lower for each branch that was forced to get there.
    pub odds: f32,
}

impl Sighting {
    /// An access of which nothing more is known.
    pub fn bare(access: Access, bytes: Option<Bytes>) -> Self {
        let (locks, far) = (Lockset::default(), u32::MAX);
        Self { access, bytes, locks, source: None, gap_before: far, gap_after: far, in_runtime: false, odds: 1.0 }
    }
}

/// What a thread will do that another is about to start.
#[derive(Clone, Debug)]
pub struct Offspring {
    /// Accesses to the same bytes before the parent waits: the parent's, and the new thread's.
    pub rivals: Vec<[Sighting; 2]>,
    /// Its accesses to memory that was set aside for it. The next such thread often gets the same addresses.
    pub own: Vec<Sighting>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub load: Access,
    /// No branch, call or fence lies between, so a thread at the load is sure to make the store.
    pub straight: bool,
}
