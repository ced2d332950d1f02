//! The critical sections of one run, and its waits and signals.

use std::ops::RangeInclusive;

use racewatch_model::{Addr, Location, Lock, Lockset};
use smallvec::SmallVec;

use crate::route::Point;

/// A lock or a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Word {
    pub address: Addr,
    pub location: Location,
    /// The address does not rest on a guess.
    pub is_sure: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Taking {
    Blocks,
    MayFail,
    /// By an atomic instruction of the program's own; what follows a failure tells whether it blocks.
    Inline,
    /// On the way back from a wait on a condition.
    Again,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Acquisition {
    pub point: Point,
    pub taking: Taking,
    /// The registers at that instruction.
    pub mark: u32,
    pub odds: f32,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Section {
    pub lock: Word,
    pub shared: bool,
    /// None if the lock was held when the run began, as shown by its release.
    pub acquired: Option<Acquisition>,
    pub released: Option<Point>,
    /// When a branch on the way to the release was last a guess.
    pub last_guess: u32,
    end: u32,
}

impl Section {
    pub fn times(&self) -> RangeInclusive<u32> {
        self.acquired.map_or(0, |acquired| acquired.point.time + 1)..=self.end
    }

    pub fn as_lock(&self) -> Lock {
        Lock { address: self.lock.address, location: self.lock.location, shared: self.shared }
    }

    pub fn covers(&self, time: u32) -> bool {
        self.times().contains(&time)
    }
}

/// A wait on a condition, or a signal of one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Notice {
    pub condition: Word,
    pub point: Point,
    pub waits: bool,
}

#[derive(Default)]
pub(crate) struct Sections {
    pub all: Vec<Section>,
    pub notices: Vec<Notice>,
    open: SmallVec<usize, 4>,
}

impl Sections {
    pub fn holds(&self, lock: Location) -> bool {
        self.open.iter().any(|&section| self.all[section].lock.location == lock)
    }

    pub fn holds_any(&self) -> bool {
        !self.open.is_empty()
    }

    pub fn acquire(&mut self, lock: Word, shared: bool, acquisition: Acquisition) {
        self.open.push(self.all.len());
        let acquired = Some(acquisition);
        self.all.push(Section { lock, shared, acquired, released: None, last_guess: 0, end: u32::MAX });
    }

    /// Releasing a lock that the run did not acquire shows that it was held from the start.
    pub fn release(&mut self, lock: Word, shared: bool, point: Point, last_guess: u32) {
        let ended = Section { lock, shared, acquired: None, released: Some(point), last_guess, end: point.time };
        match self.open.iter().rposition(|&section| self.all[section].lock.location == lock.location) {
            Some(position) => {
                let section = &mut self.all[self.open.remove(position)];
                *section = Section { acquired: section.acquired, shared: section.shared, ..ended };
            }
            None => self.all.push(ended),
        }
    }

    /// Ends those that are still open, but for the first `earlier`.
    pub fn end_from(&mut self, earlier: usize, time: u32) {
        self.open.iter().filter(|&&section| section >= earlier).for_each(|&section| self.all[section].end = time);
        self.open.retain(|section| *section < earlier);
    }

    pub fn at(&self, time: u32) -> impl Iterator<Item = &Section> + Clone {
        self.all.iter().filter(move |section| section.covers(time))
    }

    /// The locks that are held all the way from one time to another.
    pub fn throughout(&self, from: u32, to: u32) -> Lockset {
        let mut locks = Lockset::default();
        self.at(from).filter(|it| it.covers(to)).for_each(|it| locks.insert(it.lock.location, it.shared));
        locks
    }

    /// The outermost section that covers `time` but not `other`.
    pub fn apart(&self, time: u32, other: u32) -> Option<&Section> {
        self.at(time).filter(|section| !section.covers(other)).min_by_key(|section| *section.times().start())
    }
}
