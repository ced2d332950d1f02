//! The calls that a run went through, so that any point of it has a stack.

use racewatch_model::{FileAddr, Site};

/// A call that a run has made is known by its first byte, and an older one by its last.
pub(crate) fn is_inside_call(last_byte: Site, call: Site) -> bool {
    const LONGEST_CALL: u64 = 7;
    last_byte.module == call.module && last_byte.address.0.wrapping_sub(call.address.0) < LONGEST_CALL
}

/// An instruction, at one moment of a run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    pub frame: u32,
    pub site: Site,
    pub time: u32,
    /// The mark at the start of its block.
    pub block: Option<u32>,
}

/// The registers just before an instruction.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Mark {
    pub site: Site,
    /// The instruction that is sure to follow.
    pub next: Option<FileAddr>,
    pub bias: u64,
    pub time: u32,
    pub registers: [u64; 16],
}

pub(crate) struct Route {
    /// For each frame, the call that it was entered by.
    calls: Vec<Option<Point>>,
    pub marks: Vec<Mark>,
    /// The frames that are older than the run, innermost first.
    older: Vec<u32>,
}

impl Route {
    pub fn new() -> Self {
        Self { calls: vec![None], marks: Vec::new(), older: vec![0] }
    }

    pub fn mark(&mut self, mark: Mark) -> u32 {
        self.marks.push(mark);
        self.marks.len() as u32 - 1
    }

    /// Returns the new frame.
    pub fn enter(&mut self, call: Option<Point>) -> u32 {
        self.calls.push(call);
        self.calls.len() as u32 - 1
    }

    /// `frame`, which is older than the run, has returned to just after `call`. Returns the caller's frame.
    pub fn unwind(&mut self, frame: u32, call: Option<Site>) -> u32 {
        let caller = self.enter(None);
        self.calls[frame as usize] = call.map(|site| Point { frame: caller, site, time: 0, block: None });
        self.older.push(caller);
        caller
    }

    /// The point, and the calls that led to it, as far out as the run got.
    pub fn outwards(&self, point: Point) -> impl Iterator<Item = Point> + Clone {
        std::iter::successors(Some(point), |point| self.calls[point.frame as usize])
    }

    /// Whether the same calls led to both, as far as the run has seen the two stacks.
    pub fn is_same_path(&self, first: Point, second: Point) -> bool {
        let is_same = |a: Point, b: Point| match (a.block, b.block) {
            (None, Some(_)) => is_inside_call(a.site, b.site),
            _ => a.site == b.site,
        };
        self.outwards(first).zip(self.outwards(second)).all(|(a, b)| is_same(a, b))
    }

    /// Whether `frame` is on the stack at `point`.
    pub fn is_live(&self, frame: u32, point: Point) -> bool {
        self.outwards(point).any(|outer| outer.frame == frame)
    }

    /// Whether the run had not yet left the snapshot's frame at this depth.
    pub fn is_within_older(&self, depth: usize, point: Point) -> bool {
        self.older.get(depth).is_some_and(|&frame| self.is_live(frame, point))
    }

    /// Where each of two points lies in the innermost frame that they share.
    pub fn in_common_frame(&self, first: Point, second: Point) -> Option<(Point, Point)> {
        self.outwards(first).find_map(|ours| Some((ours, self.outwards(second).find(|it| it.frame == ours.frame)?)))
    }

    /// Whether `second` comes later in the code too, and not merely in the next round of a loop.
    pub fn follows(&self, first: Point, second: Point) -> bool {
        self.in_common_frame(first, second).is_some_and(|(first, second)| first.site.address < second.site.address)
    }

    /// The stack at `point`, innermost first. `callers` are those of the snapshot's own frame.
    pub fn stack(&self, point: Point, callers: &[Site]) -> Vec<Site> {
        let mut stack = Vec::new();
        for point in self.outwards(point) {
            stack.push(point.site);
            if let Some(depth) = self.older.iter().position(|&frame| frame == point.frame) {
                stack.extend(callers.iter().skip(depth));
                break;
            }
        }
        stack
    }
}
