//! What keeps hostile or huge debug info from taking all memory or time, and the record of what was given up.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

const MAX_PROBLEMS: usize = 16;
const QUESTION_STEPS: u64 = 4_000_000;
const STEPS_PER_CLOCK_READ: u64 = 256;
const PATIENCE: Duration = Duration::from_secs(60);

/// One module's memory allowance, and the degradations that it suffered.
pub(crate) struct Ledger {
    module: String,
    cap: u64,
    left: AtomicU64,
    problems: Mutex<Vec<String>>,
}

impl Ledger {
    pub fn new(module: String, cap: u64) -> Self {
        Self { module, cap, left: AtomicU64::new(cap), problems: Mutex::default() }
    }

    /// Takes `bytes` from the allowance, or notes that they do not fit.
    pub fn charge(&self, bytes: u64) -> Option<()> {
        let taken = self.left.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(bytes));
        if taken.is_err() {
            let cap = self.cap >> 20;
            self.note(format!("its debug info needs more than {cap} MiB, so symbols stand in for what does not fit"));
        }
        taken.ok().map(drop)
    }

    /// Charges for a table that is to be kept. One that does not fit comes back empty.
    pub fn keep<T>(&self, mut table: Vec<T>) -> Vec<T> {
        table.shrink_to_fit();
        self.charge(size_of_val(table.as_slice()) as u64).map_or_else(Vec::new, |()| table)
    }

    /// How many more values of type `T` would fit.
    pub fn room_for<T>(&self) -> usize {
        self.left.load(Ordering::Relaxed) as usize / size_of::<T>()
    }

    pub fn note(&self, problem: impl AsRef<str>) {
        let sentence = crate::names::printable(&format!("{}: {}.", self.module, problem.as_ref()));
        let mut problems = self.problems.lock().unwrap_or_else(PoisonError::into_inner);
        if problems.len() < MAX_PROBLEMS && !problems.contains(&sentence) {
            problems.push(sentence);
        }
    }

    pub fn problems(&self) -> Vec<String> {
        self.problems.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// The steps that one question may still take. Counting steps keeps answers repeatable; the deadline is only for
/// files that are built to make single steps slow.
pub(crate) struct Fuel {
    steps: Cell<u64>,
    deadline: Cell<Instant>,
}

impl Fuel {
    fn new(steps: u64) -> Self {
        Self { steps: Cell::new(steps), deadline: Cell::new(Instant::now() + PATIENCE) }
    }

    pub fn for_one_question() -> Self {
        Self::new(QUESTION_STEPS)
    }

    /// For a pass over a whole unit, whose honest cost grows with its size.
    pub fn for_bytes(bytes: usize) -> Self {
        Self::new((bytes as u64).saturating_mul(4).saturating_add(100_000))
    }

    pub fn refill(&self) {
        self.steps.set(QUESTION_STEPS);
        self.deadline.set(Instant::now() + PATIENCE);
    }

    pub fn burn(&self, steps: usize) -> Option<()> {
        let (before, after) = (self.steps.get(), self.steps.get().saturating_sub(steps as u64));
        let is_late =
            before / STEPS_PER_CLOCK_READ != after / STEPS_PER_CLOCK_READ && Instant::now() > self.deadline.get();
        self.steps.set(if is_late { 0 } else { after });
        (!self.is_spent()).then_some(())
    }

    pub fn is_spent(&self) -> bool {
        self.steps.get() == 0
    }
}
