use proptest::prelude::*;
use racewatch_model::Sample;
use racewatch_model::Tid;
use racewatch_model::report::{Finding, Report, Verdict};
use racewatch_report::html::{self, Page};

use crate::{common, everything, prefixed};

fn render(report: &Report, history: &[Sample]) -> String {
    html::render(&Page { title: "shop", report, history })
}

fn sample(time: u64, cost_percent: f64) -> Sample {
    Sample { time, cost_percent, budget_percent: 1.0, candidates: 8, candidates_tested: 2 }
}

#[test]
fn ten_thousand_findings_make_a_small_page_that_starts_with_the_gravest() {
    let mut report = common::kinds();
    let finding =
        |number| Finding { id: format!("n{number}"), verdict: Verdict::Suspected, ..report.findings[0].clone() };
    report.findings = (0..10_000).map(finding).collect();
    (report.findings[0].verdict, report.findings[0].tracking.muted) = (Verdict::Confirmed, true);
    report.findings[9_999].verdict = Verdict::Confirmed;
    let page = render(&report, &[]);
    assert!(page.len() < 600_000, "{} bytes", page.len());
    assert!(page.split("<article ").nth(1).unwrap().starts_with("id=\"n9999\""));
    assert!(page.contains("Of 10,000 findings, the first 500 are listed and the first 100 are shown in full."));
    assert!(page.contains("1 of them muted"));
}

#[test]
fn long_names_and_deep_stacks_are_cut() {
    let mut report = prefixed(&common::sample(), &"x".repeat(5_000));
    let stack = &mut report.findings[0].events[0].stack;
    *stack = stack.iter().cycle().take(250).cloned().collect();
    let page = render(&report, &[]);
    assert!(page.len() < 100_000, "{} bytes", page.len());
    assert!(page.contains("210 more are in the JSON report."));
}

#[test]
fn finding_nothing_is_not_called_clean() {
    let page = render(&Report { findings: Vec::new(), ..common::sample() }, &[]);
    assert!(page.contains("which is not proof of absence") && page.contains("libpay.so has no debug information."));
}

#[test]
fn a_chart_is_to_scale_and_no_line_crosses_a_gap() {
    let history = [(1000, 0.25), (0, 0.5), (10, 1.0), (20, 0.0), (30, f64::NAN)].map(|(time, cost)| sample(time, cost));
    let history = [history.as_slice(), &[sample(990, 0.25)]].concat();
    let page = render(&common::sample(), &history);
    assert!(page.contains(r#"class="measure" points="0.0,50.0 0.0,50.0 10.0,0.0 20.0,100.0""#));
    assert!(page.contains(r#"class="measure" points="990.0,75.0 990.0,75.0 1000.0,75.0""#));
}

#[test]
fn a_long_history_is_thinned_and_keeps_its_peak() {
    let history: Vec<_> = (0..100_000).map(|time| sample(time, if time == 777 { 7.0 } else { 0.5 })).collect();
    let page = render(&common::sample(), &history);
    assert!(page.len() < 50_000 && page.contains("<span>7%</span>"));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, ..common::seeded() })]

    #[test]
    fn any_waits_and_any_history_can_be_drawn(
        waits in prop::collection::vec((11..15u32, prop::collection::vec(11..17u32, 0..3)), 20),
        history in prop::collection::vec((any::<u64>(), any::<f64>()), 0..5),
    ) {
        let mut report = everything();
        for (event, (thread, blockers)) in report.findings.iter_mut().flat_map(|each| &mut each.events).zip(waits) {
            (event.thread, event.blocked_by) = (Tid(thread), blockers.into_iter().map(Tid).collect());
        }
        let history: Vec<_> = history.into_iter().map(|(time, cost)| sample(time, cost)).collect();
        prop_assert_eq!(render(&report, &history).matches("<article ").count(), report.findings.len());
    }
}
