//! Turns a session's findings, which it gives whole each time, into news.

use std::collections::{BTreeMap, BTreeSet};

use racewatch_model::report::Finding;
use racewatch_store::{Build, Sighting};

/// The last that the daemon has heard of each finding, with the session's whole count.
#[derive(Default)]
pub struct Told(BTreeMap<String, Sighting>);

impl Told {
    pub fn news(
        &mut self,
        findings: Vec<Finding>,
        time: u64,
        builds_of: impl Fn(&Finding) -> BTreeSet<Build>,
    ) -> Vec<Sighting> {
        let (mut former, mut news) = (std::mem::take(&mut self.0), Vec::new());
        let withdrawal = |told: Sighting| Sighting { is_withdrawal: true, time, ..told };
        for finding in findings {
            // The gravest comes first, and stands for any others of its id.
            if self.0.contains_key(&finding.id) {
                continue;
            }
            let told = match former.remove(&finding.id) {
                Some(told) if told.finding == finding => told,
                told => {
                    let count = finding.count.saturating_sub(told.as_ref().map_or(0, |told| told.finding.count));
                    news.extend(told.filter(|told| told.finding.verdict > finding.verdict).map(withdrawal));
                    let whole = Sighting { builds: builds_of(&finding), finding, time, is_withdrawal: false };
                    news.push(Sighting { finding: Finding { count, ..whole.finding.clone() }, ..whole.clone() });
                    whole
                }
            };
            self.0.insert(told.finding.id.clone(), told);
        }
        news.extend(former.into_values().map(withdrawal));
        news
    }
}

#[cfg(test)]
mod tests {
    use racewatch_model::report::Verdict::{self, Confirmed, Suspected};
    use serde_json::json;

    use super::*;

    fn news(told: &mut Told, findings: &[(&str, Verdict, u64)]) -> Vec<(String, Verdict, Option<u64>)> {
        let finding = |(id, verdict, count): &(&str, Verdict, u64)| {
            let fields = json!({
                "id": id, "kind": "data-race", "verdict": verdict, "reason": "", "count": count, "first_seen_ms": 0,
                "events": [],
            });
            serde_json::from_value(fields).unwrap()
        };
        let news = told.news(findings.iter().map(finding).collect(), 0, |_| BTreeSet::new()).into_iter();
        news.map(|it| (it.finding.id, it.finding.verdict, (!it.is_withdrawal).then_some(it.finding.count))).collect()
    }

    #[test]
    fn only_changes_are_told_and_each_occurrence_once() {
        let mut told = Told::default();
        assert_eq!(news(&mut told, &[("a", Suspected, 2)]), [("a".into(), Suspected, Some(2))]);
        assert_eq!(news(&mut told, &[("a", Suspected, 2)]), []);
        assert_eq!(news(&mut told, &[("a", Confirmed, 5), ("a", Suspected, 1)]), [("a".into(), Confirmed, Some(3))]);
    }

    #[test]
    fn a_verdict_that_falls_and_a_finding_that_goes_are_withdrawn() {
        let mut told = Told::default();
        news(&mut told, &[("a", Confirmed, 1), ("b", Suspected, 1)]);
        let expected = [("a".into(), Confirmed, None), ("a".into(), Suspected, Some(0)), ("b".into(), Suspected, None)];
        assert_eq!(news(&mut told, &[("a", Suspected, 1)]), expected);
    }
}
