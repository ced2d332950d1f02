//! The lock-order graph (Goodlock). Its edges are nestings that real threads were seen about to make.

use std::rc::Rc;
use std::time::Duration;

use racewatch_model::{Location, Nesting, Pid};
use rustc_hash::FxHashMap;

const LONGEST_CYCLE: usize = 6;
/// How many edges one search for a cycle may follow.
const SEARCH_EFFORT: u32 = 2000;
const MAX_EDGES: usize = 8000;
/// A lock on the heap may be freed, and its address given to another.
const HEAP_MEMORY: Duration = Duration::from_secs(60);

struct Edge {
    nesting: Rc<Nesting>,
    expires: Duration,
}

#[derive(Default)]
pub struct LockOrder {
    /// By the outer lock.
    edges: FxHashMap<Location, Vec<Edge>>,
    count: usize,
    next_sweep: Duration,
    pub turned_away: u64,
}

impl LockOrder {
    /// Whether the nesting adds nothing. Two threads are kept for each, as one alone cannot deadlock.
    pub fn knows(&self, new: &Nesting) -> bool {
        let known = self.edges.get(&new.locks[0].location).into_iter().flatten().map(|edge| &edge.nesting);
        let mut alike = known.filter(|old| (old.locks, &old.stacks[1]) == (new.locks, &new.stacks[1]));
        alike.clone().count() >= 2 || alike.any(|old| old.thread == new.thread)
    }

    /// Returns the cycle that the nesting closes, if any. `is_lasting`: both its locks are globals.
    pub fn add(&mut self, now: Duration, nesting: Nesting, is_lasting: bool) -> Option<Vec<Rc<Nesting>>> {
        if now >= self.next_sweep {
            self.next_sweep = now + HEAP_MEMORY / 4;
            self.retain(|edge| edge.expires > now);
        }
        let mut path = vec![Rc::new(nesting)];
        if self.count < MAX_EDGES {
            let expires = if is_lasting { Duration::MAX } else { now + HEAP_MEMORY };
            self.edges.entry(path[0].locks[0].location).or_default().push(Edge { nesting: path[0].clone(), expires });
            self.count += 1;
        } else {
            self.turned_away += 1;
        }
        let mut effort = SEARCH_EFFORT;
        (2..=LONGEST_CYCLE).any(|length| self.extend(&mut path, length, &mut effort)).then_some(path)
    }

    /// The process has ended, and another may have other locks at the same addresses.
    pub fn forget(&mut self, pid: Pid) {
        self.retain(|edge| edge.nesting.thread.pid != pid);
    }

    fn retain(&mut self, is_kept: impl Fn(&Edge) -> bool) {
        self.edges.values_mut().for_each(|edges| edges.retain(&is_kept));
        self.edges.retain(|_, edges| !edges.is_empty());
        self.count = self.edges.values().map(Vec::len).sum();
    }

    fn extend(&self, path: &mut Vec<Rc<Nesting>>, length: usize, effort: &mut u32) -> bool {
        let wanted = path[path.len() - 1].locks[1];
        if path.len() == length {
            return wanted.excludes(&path[0].locks[0]) && path.iter().any(|edge| edge.thread != path[0].thread);
        }
        for Edge { nesting, .. } in self.edges.get(&wanted.location).into_iter().flatten() {
            let Some(left) = effort.checked_sub(1) else { return false };
            *effort = left;
            if wanted.excludes(&nesting.locks[0]) && path.iter().all(|earlier| can_overlap(earlier, nesting)) {
                path.push(nesting.clone());
                if self.extend(path, length, effort) {
                    return true;
                }
                path.pop();
            }
        }
        false
    }
}

/// Two threads cannot be inside two nestings at once if both hold one lock there, such as a common gate.
fn can_overlap(a: &Nesting, b: &Nesting) -> bool {
    !a.held().any(|ours| b.held().any(|theirs| ours.excludes(theirs)))
}
