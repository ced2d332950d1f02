//! Classes each race by what came of its two orders, after Portend, and ranks the orders of the failing runs.

use racewatch_model::report::{Action, Frame};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::Failure;
use crate::campaign::Campaign;
use crate::learn::{GoalId, Pair, Pattern};

const MAX_RACES: usize = 100;
const MAX_PATTERNS: usize = 10;

/// From the mildest to the gravest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Consequence {
    NotForced,
    NoneSeen,
    DifferentOutput,
    /// A bad exit status, or a failed check.
    Failure,
    Hang,
    Crash,
}

/// Two accesses of two threads, in this order.
#[derive(Serialize)]
pub struct Order {
    pub variable: Option<String>,
    pub pattern: Pattern,
    pub actions: [Action; 2],
    pub places: [Frame; 2],
}

#[derive(Serialize)]
pub struct Race {
    #[serde(flatten)]
    pub order: Order,
    pub consequence: Consequence,
    pub consequence_reversed: Consequence,
}

#[derive(Serialize)]
pub struct Suspect {
    #[serde(flatten)]
    pub order: Order,
    /// The failing runs that have it, over all failing runs and the passing runs that have it.
    pub score: f64,
    pub failing_runs: usize,
    pub passing_runs: usize,
}

impl From<Failure> for Consequence {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Crash { .. } => Self::Crash,
            Failure::Deadlock | Failure::Hang | Failure::Timeout => Self::Hang,
            Failure::Exit { .. } | Failure::Check => Self::Failure,
        }
    }
}

/// The output of most passing runs. A command that prints times or addresses has none.
fn usual_output(outputs: &[u64]) -> Option<u64> {
    let mut counts: FxHashMap<u64, usize> = FxHashMap::default();
    outputs.iter().for_each(|&output| *counts.entry(output).or_default() += 1);
    let most = counts.into_iter().max_by_key(|&(output, count)| (count, output));
    most.filter(|&(_, count)| count >= 2 && 2 * count >= outputs.len()).map(|(output, _)| output)
}

impl Campaign {
    fn consequences(&self) -> FxHashMap<GoalId, Consequence> {
        let passing = || self.entries.iter().filter(|entry| entry.failure.is_none());
        let usual = usual_output(&passing().filter_map(|entry| entry.output).collect::<Vec<_>>());
        let of_pass = |output: Option<u64>| match usual.zip(output) {
            Some((usual, output)) if usual != output => Consequence::DifferentOutput,
            _ => Consequence::NoneSeen,
        };
        // A run may force several orders, so each is blamed only for what came of it every time.
        let mut mildest = FxHashMap::default();
        let failing = self.entries.iter().filter(|entry| entry.forced.len() == 1 || entry.failure.is_none());
        let forced = failing.flat_map(|entry| entry.forced.iter().map(|&id| (id, entry.failure, entry.output)));
        let shrunk = self.failed.as_ref().map(|failed| &failed.shrunk);
        for (id, failure, output) in forced.chain(shrunk.into_iter().flat_map(|it| it.reversed.iter().copied())) {
            let new = failure.map_or_else(|| of_pass(output), Consequence::from);
            mildest.entry(id).and_modify(|old: &mut Consequence| *old = new.min(*old)).or_insert(new);
        }
        for shrunk in shrunk.filter(|shrunk| shrunk.failures > 0).into_iter() {
            mildest.extend(shrunk.goals.iter().map(|&id| (id, shrunk.schedule.failure.into())));
        }
        mildest
    }

    /// The pairs that were forced and are races, or that had a consequence although they are locked or atomic.
    pub(super) fn races(&self) -> Vec<Race> {
        let (consequences, knowledge) = (self.consequences(), &self.stage.knowledge);
        let of =
            |id: Option<GoalId>| id.and_then(|id| consequences.get(&id).copied()).unwrap_or(Consequence::NotForced);
        let mut races: Vec<_> = knowledge.ids().map(|id| (of(Some(id)), id, knowledge.reverse(id))).collect();
        races.retain(|&(consequence, id, reverse)| {
            let is_graver = reverse.is_none_or(|other| (consequence, id) >= (of(reverse), other));
            let is_race = knowledge[id].is_race() && consequence == Consequence::NoneSeen;
            is_graver && (is_race || consequence > Consequence::NoneSeen)
        });
        races.sort_by_key(|&(consequence, id, _)| (std::cmp::Reverse(consequence), id));
        let race = |(consequence, id, reverse): (_, GoalId, _)| {
            Some(Race {
                order: self.order(knowledge[id].pair.as_ref()?),
                consequence,
                consequence_reversed: of(reverse),
            })
        };
        races.into_iter().filter_map(race).take(MAX_RACES).collect()
    }

    /// Empty unless there are runs of both kinds.
    pub(super) fn patterns(&self) -> Vec<Suspect> {
        let has_passed = self.entries.iter().any(|entry| entry.failure.is_none());
        let suspect = |(id, score, [failing_runs, passing_runs]): (GoalId, _, [usize; 2])| {
            Some(Suspect {
                order: self.order(self.stage.knowledge[id].pair.as_ref()?),
                score,
                failing_runs,
                passing_runs,
            })
        };
        self.suspects().into_iter().filter(|_| has_passed).filter_map(suspect).take(MAX_PATTERNS).collect()
    }

    fn order(&self, pair: &Pair) -> Order {
        let code = &self.stage.code;
        Order {
            variable: self.variables(pair).into_iter().next().map(|variable| variable.name),
            pattern: pair.pattern,
            actions: pair.accesses.map(|access| access.action),
            places: pair.points.map(|point| code.own_frame(&code.stack_of(point))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_is_compared_only_if_it_is_usually_the_same() {
        assert_eq!(usual_output(&[7, 7, 9, 7]), Some(7));
        assert_eq!(usual_output(&[7]), None);
        assert_eq!(usual_output(&[1, 2, 3, 3, 4]), None);
    }
}
