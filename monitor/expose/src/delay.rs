//! The three kinds of delay. `P` names a place: a point, a [`Spot`], or frames in a schedule file.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use racewatch_model::Site;
use serde::{Deserialize, Serialize};

use crate::code::{PointId, Points};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delay<P> {
    #[serde(flatten)]
    pub kind: Kind<P>,
    /// The longest that a thread waits.
    pub wait_ms: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Kind<P> {
    /// A thread at either place waits for one at the other, on the same bytes. The one at `first` goes on, and the
    /// other follows when that one can run no further.
    Order {
        first: P,
        then: P,
        /// The thread at `then` waits at this visit of its own, however often it has waited in vain before.
        visit: u32,
        /// It waits at no earlier visit.
        skips: bool,
    },
    /// Threads wait for each other before their outer locks, and then before their inner ones.
    Cycle { nestings: Vec<[P; 2]> },
    /// The `thread`th thread of its process waits at its `visit`th visit until no other can run. Of several that are
    /// paused, the one with the highest priority goes on first. Visit 0 stands for the next.
    Pause { at: P, thread: u32, visit: u32, priority: u32 },
}

impl<P> Delay<P> {
    pub fn new(kind: Kind<P>, wait: Duration) -> Self {
        Self { kind, wait_ms: u32::try_from(wait.as_millis()).unwrap_or(u32::MAX) }
    }

    pub fn wait(&self) -> Duration {
        Duration::from_millis(self.wait_ms.into())
    }

    pub fn places(&self) -> Vec<&P> {
        match &self.kind {
            Kind::Order { first, then, .. } => vec![first, then],
            Kind::Cycle { nestings } => nestings.iter().flatten().collect(),
            Kind::Pause { at, .. } => vec![at],
        }
    }

    pub fn try_map<Q, E>(&self, mut change: impl FnMut(&P) -> Result<Q, E>) -> Result<Delay<Q>, E> {
        let kind = match self.kind {
            Kind::Order { ref first, ref then, visit, skips } => {
                Kind::Order { first: change(first)?, then: change(then)?, visit, skips }
            }
            Kind::Cycle { ref nestings } => {
                let nestings = nestings.iter().map(|[outer, inner]| Ok([change(outer)?, change(inner)?]));
                Kind::Cycle { nestings: nestings.collect::<Result<_, E>>()? }
            }
            Kind::Pause { ref at, thread, visit, priority } => Kind::Pause { at: change(at)?, thread, visit, priority },
        };
        Ok(Delay { kind, wait_ms: self.wait_ms })
    }

    pub fn map<Q>(&self, mut change: impl FnMut(&P) -> Q) -> Delay<Q> {
        let Ok(delay) = self.try_map(|place| Ok::<_, Infallible>(change(place)));
        delay
    }
}

/// The points that a place stands for.
#[derive(Clone, Debug, PartialEq)]
pub enum Spot {
    /// This site, with these innermost callers.
    Exact(Rc<[Site]>),
    /// Any of `sites`, when called from one of each set of `callers`. This is how a line of another build is found.
    Line { sites: Vec<Site>, callers: Vec<Vec<Site>> },
}

impl Spot {
    pub fn of(points: &Points, point: PointId) -> Self {
        Self::Exact(points[point].stack.clone())
    }

    pub fn sites(&self) -> &[Site] {
        match self {
            Self::Exact(stack) => &stack[..1],
            Self::Line { sites, .. } => sites,
        }
    }

    pub fn matches(&self, stack: &[Site]) -> bool {
        match self {
            Self::Exact(known) => stack.starts_with(known),
            Self::Line { sites, callers } => {
                sites.contains(&stack[0]) && callers.iter().all(|set| stack[1..].iter().any(|it| set.contains(it)))
            }
        }
    }
}
