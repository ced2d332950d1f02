//! Values that know how far they can be trusted and which shared loads they were computed from.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trust {
    /// Follows from the snapshot.
    #[default]
    Sure,
    /// Rests on shared memory that was read a moment after the snapshot.
    Stale,
    /// Made up, for something that was skipped or could not be read.
    Guessed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Value {
    pub bits: u64,
    /// One bit for each of the latest 64 shared loads.
    pub taint: u64,
    pub trust: Trust,
}

pub(crate) fn mask(size: usize) -> u64 {
    if size >= 8 { u64::MAX } else { (1 << (8 * size)) - 1 }
}

pub(crate) fn sign_extend(bits: u64, size: usize) -> i64 {
    let spare = 64 - 8 * size.clamp(1, 8) as u32;
    (bits << spare) as i64 >> spare
}

impl Value {
    pub fn sure(bits: u64) -> Self {
        Self { bits, taint: 0, trust: Trust::Sure }
    }

    pub fn guessed(bits: u64) -> Self {
        Self { bits, taint: 0, trust: Trust::Guessed }
    }

    pub fn with(self, bits: u64) -> Self {
        Self { bits, ..self }
    }

    /// `bits`, as computed from both values.
    pub fn and(self, other: Self, bits: u64) -> Self {
        Self { bits, taint: self.taint | other.taint, trust: self.trust.max(other.trust) }
    }

    pub fn doubted(self) -> Self {
        Self { trust: Trust::Guessed, ..self }
    }
}
