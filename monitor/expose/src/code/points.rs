//! A point is a site together with its callers. In a debug build every lock and every atomic goes through one
//! library function, so the site alone says little.

use std::cell::OnceCell;
use std::ops::Index;
use std::rc::Rc;

use racewatch_model::Site;
use rustc_hash::FxHashMap;

use super::Decoded;

/// Beyond this many, as under recursion, a site's further callers are not told apart.
const MAX_PER_SITE: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PointId(pub u32);

pub struct Point {
    /// The site, and then its callers.
    pub stack: Rc<[Site]>,
    pub decoded: Rc<Decoded>,
    pub(super) is_plumbing: OnceCell<bool>,
}

#[derive(Default)]
pub struct Points {
    all: Vec<Point>,
    ids: FxHashMap<Rc<[Site]>, PointId>,
    counts: FxHashMap<Site, u32>,
}

impl Points {
    pub(crate) fn intern(&mut self, mut stack: &[Site], decoded: &Rc<Decoded>) -> PointId {
        let count = self.counts.entry(stack[0]).or_default();
        if *count >= MAX_PER_SITE && !self.ids.contains_key(stack) {
            stack = &stack[..1];
        }
        if let Some(&id) = self.ids.get(stack) {
            return id;
        }
        *count += 1;
        let (id, stack) = (PointId(self.all.len() as u32), Rc::<[Site]>::from(stack));
        self.ids.insert(stack.clone(), id);
        self.all.push(Point { stack, decoded: decoded.clone(), is_plumbing: OnceCell::new() });
        id
    }

    /// Points are numbered as they are found.
    pub(crate) fn next_id(&self) -> PointId {
        PointId(self.all.len() as u32)
    }

    /// How many distinct sites threads have come to.
    pub(crate) fn site_count(&self) -> usize {
        self.counts.len()
    }
}

impl Index<PointId> for Points {
    type Output = Point;

    fn index(&self, id: PointId) -> &Point {
        &self.all[id.0 as usize]
    }
}
