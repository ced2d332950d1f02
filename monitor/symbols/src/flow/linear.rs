//! Numbers known up to multiples of unknowns, such as `24·i + 8`: enough to tell an index from a field's offset.

/// More unknowns than this are given up for a single one.
const MAX_TERMS: usize = 6;

/// An unknown value: what one place held at one instruction.
pub(super) type Unknown = (super::graph::Place, usize);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Linear {
    pub constant: i64,
    /// Ordered, with no factor of zero.
    terms: Vec<(Unknown, i64)>,
}

impl Linear {
    pub fn constant(constant: i64) -> Self {
        Self { constant, terms: Vec::new() }
    }

    pub fn unknown(unknown: Unknown) -> Self {
        Self { constant: 0, terms: vec![(unknown, 1)] }
    }

    pub fn exact(&self) -> Option<i64> {
        self.terms.is_empty().then_some(self.constant)
    }

    pub fn strides(&self) -> impl Iterator<Item = u64> {
        self.terms.iter().map(|(_, factor)| factor.unsigned_abs())
    }

    pub fn plus(&self, other: &Self) -> Self {
        let mut terms = self.terms.clone();
        for (unknown, factor) in &other.terms {
            match terms.binary_search_by_key(unknown, |(unknown, _)| *unknown) {
                Ok(at) => terms[at].1 = terms[at].1.wrapping_add(*factor),
                Err(at) => terms.insert(at, (*unknown, *factor)),
            }
        }
        terms.retain(|(_, factor)| *factor != 0);
        if terms.len() > MAX_TERMS {
            terms = vec![(terms[0].0, 1)];
        }
        Self { constant: self.constant.wrapping_add(other.constant), terms }
    }

    pub fn times(&self, by: i64) -> Self {
        let terms = self.terms.iter().map(|(unknown, factor)| (*unknown, factor.wrapping_mul(by)));
        Self { constant: self.constant.wrapping_mul(by), terms: terms.filter(|(_, factor)| *factor != 0).collect() }
    }
}
