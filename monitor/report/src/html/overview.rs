//! The parts of the page that speak of the whole report.

use maud::{Html, html};
use racewatch_model::report::{Finding, Report, Verdict};

use super::finding::{anchor, badge};
use super::{Page, chart, left_out, stack, text};
use crate::wording::finding::{kinds, subject, verdict_name};
use crate::wording::stack::own_frame;
use crate::wording::summary::{caveat, count, rows};
use crate::wording::words::{clipped, counted, number, percent};

const INDEX_ROWS: usize = 500;
const CELL_WIDTH: usize = 80;
const BLIND_SENTENCES: usize = 20;

pub fn totals(report: &Report) -> Html {
    let coverage = &report.coverage;
    let tally = |verdict, meaning: &str| {
        let count = count(report, verdict);
        let muted = report.findings.iter().filter(|each| each.verdict == verdict && each.tracking.muted).count();
        html! {
            div class=[(count > 0).then(|| verdict_name(verdict))] {
                dt { (verdict_name(verdict)) }
                dd.figure { (number(count)) }
                dd { @if muted > 0 { (number(muted as u64)) " of them muted" } @else { (meaning) } }
            }
        }
    };
    html! {
        dl.totals {
            (tally(Verdict::Confirmed, "seen to happen"))
            (tally(Verdict::Suspected, "could be correct code"))
            @if !rows(report).is_empty() {
                div {
                    dt { "cost" }
                    dd.figure { (format!("{:.2}%", coverage.cost_percent)) }
                    dd { "of a " (percent(coverage.budget_percent)) " budget" }
                }
                div {
                    dt { "tested" }
                    dd.figure { (number(coverage.candidates_tested)) }
                    dd { "of " (counted(coverage.candidates, "candidate", "candidates")) }
                }
            }
        }
        @if let Some(caveat) = caveat(report) { p.caveat { (caveat) } }
        @if coverage.suppressed > 0 {
            p.note { (counted(coverage.suppressed, "finding is", "findings are")) " suppressed." }
        }
    }
}

pub fn blind(sentences: &[String]) -> Html {
    html! {
        @if !sentences.is_empty() {
            aside.blind {
                h2 { "What could not be seen" }
                ul { @for sentence in sentences.iter().take(BLIND_SENTENCES) { li { (text(sentence)) } } }
                (left_out(sentences.len(), BLIND_SENTENCES))
            }
        }
    }
}

/// The first `in_full` findings have an article to link to.
pub fn index(findings: &[&Finding], in_full: usize) -> Html {
    html! {
        nav aria-label="Findings" {
            ol.index {
                @for (place, finding) in findings.iter().take(INDEX_ROWS).enumerate() {
                    li { (index_row(finding, place < in_full)) }
                }
            }
            @if in_full < findings.len() {
                p.note {
                    "Of " (number(findings.len() as u64)) " findings, the first "
                    @if findings.len() > INDEX_ROWS { (INDEX_ROWS) " are listed and the first " }
                    (in_full) " are shown in full. The JSON report has them all."
                }
            }
        }
    }
}

fn index_row(finding: &Finding, is_linked: bool) -> Html {
    let frame = finding.events.first().and_then(|event| own_frame(&event.stack));
    html! {
        a href=[is_linked.then(|| format!("#{}", anchor(finding)))] {
            (badge(finding))
            span.what {
                (kinds(finding))
                @if let Some((subject, _)) = subject(finding) { " on " code { (clipped(&subject, CELL_WIDTH)) } }
            }
            span.where {
                @if let Some(service) = &finding.tracking.service { (clipped(service, CELL_WIDTH)) " · " }
                @if let Some(frame) = frame { (clipped(&stack::short_place(frame), CELL_WIDTH)) }
                @if !is_linked { " · " (clipped(&finding.id, CELL_WIDTH)) }
            }
        }
    }
}

pub fn coverage(page: &Page) -> Html {
    let rows = rows(page.report);
    let charts = chart::charts(page.history);
    html! {
        @if !rows.is_empty() || charts.is_some() {
            section #coverage {
                h2 { "Coverage and cost" }
                @if let Some(charts) = charts { (charts) }
                dl.rows { @for (label, sentence) in rows { dt { (label) } dd { (text(&sentence)) } } }
            }
        }
    }
}
