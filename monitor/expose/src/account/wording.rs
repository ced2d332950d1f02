//! Places, goals and delays in words.

use std::fmt;

use crate::code::{Code, PointId};
use crate::delay::{Delay, Kind};
use crate::learn::Goal;
use crate::replay::{Does, Place};

impl Code {
    /// `the write at stock.c:88`
    pub(crate) fn phrase(&self, at: &Place) -> String {
        let does = match at.does {
            Does::Read => "read",
            Does::Write => "write",
            Does::Lock => "lock",
            Does::Free => "free",
            Does::Call => "call",
        };
        format!("the {does} at {}", self.own_frame(&at.stack).short_place())
    }

    /// For the trace.
    pub(crate) fn name(&self, point: PointId) -> String {
        format!("{}@{}#{}", self.own_frame(&self.stack_of(point)).short_place(), self.points[point].stack[0], point.0)
    }

    pub(crate) fn describe(&self, goal: &Goal) -> String {
        let names: Vec<_> = goal.points().into_iter().map(|point| self.name(point)).collect();
        let pattern = goal.pair.as_ref().map(|pair| pair.pattern);
        format!(
            "{} {pattern:?}, seen {}, direct {}, gap {:.1?}",
            names.join(" then "),
            goal.seen,
            goal.is_direct,
            goal.gap
        )
    }
}

impl fmt::Display for Delay<String> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Order { first, then, visit, skips } => {
                let from = if *skips { format!(", from its visit {visit} on,") } else { String::new() };
                write!(f, "{then}{from} waits until another thread has passed {first}")
            }
            Kind::Cycle { nestings } => {
                let nestings: Vec<_> = nestings.iter().map(|[outer, inner]| format!("{outer} and {inner}")).collect();
                write!(f, "threads wait for each other between {}", nestings.join(", and between "))
            }
            Kind::Pause { at, thread, visit, .. } => {
                write!(f, "thread {thread} waits before {at}, on its visit {visit}, until no other can run")
            }
        }
    }
}
