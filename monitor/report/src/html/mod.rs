//! The report as one web page, with no script and no outside request.
//!
//! Its size is bounded whatever the report holds, and it says what it leaves out.

mod chart;
mod finding;
mod graph;
mod overview;
mod stack;
mod timeline;

use std::cmp::Reverse;

use maud::{DOCTYPE, Html, html};
use racewatch_model::Sample;
use racewatch_model::report::{Finding, Report};

use crate::wording::words::{clipped, number};

pub struct Page<'a> {
    pub title: &'a str,
    pub report: &'a Report,
    /// In any order. Fewer than two samples draw no chart.
    pub history: &'a [Sample],
}

/// Should any markup ever slip through, it can neither run nor fetch.
const CONTENT_SECURITY_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; base-uri 'none'; form-action 'none'";

/// Findings are shown in full until there are this many, or they take this many bytes.
const FULL_FINDINGS: usize = 100;
const FULL_BYTES: usize = 2 << 20;
/// The name of a C++ template can run to megabytes.
const TEXT_WIDTH: usize = 600;

pub fn render(page: &Page) -> String {
    let mut findings: Vec<&Finding> = page.report.findings.iter().collect();
    findings.sort_by_key(|finding| (finding.tracking.muted, Reverse(finding.verdict)));
    let articles = articles(&findings);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(CONTENT_SECURITY_POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                // Without an icon of its own, a page makes the browser ask for one.
                link rel="icon" href="data:,";
                title { (text(page.title)) " · racewatch" }
                style { (Html::from_already_escaped_const(include_str!("page.css"))) }
            }
            body {
                header { p.brand { "racewatch" } h1 { (text(page.title)) } }
                main {
                    (overview::totals(page.report))
                    (overview::blind(&page.report.coverage.blind))
                    @if findings.len() > 1 { (overview::index(&findings, articles.len())) }
                    @for article in articles { (article) }
                    (overview::coverage(page))
                }
                footer { "racewatch " (env!("CARGO_PKG_VERSION")) ". This page holds no value from a target's memory." }
            }
        }
    };
    page.into_string() + "\n"
}

fn articles(findings: &[&Finding]) -> Vec<Html> {
    let mut bytes = 0;
    let fits = |article: &String| {
        let before = bytes;
        bytes += article.len();
        before < FULL_BYTES
    };
    let articles = findings.iter().take(FULL_FINDINGS).map(|each| finding::article(each).into_string());
    articles.take_while(fits).map(Html::from_already_escaped).collect()
}

/// Any string that comes from the report. The templates escape its markup.
fn text(text: &str) -> String {
    clipped(text, TEXT_WIDTH)
}

/// Follows a list that was cut after `shown` of its `total` items.
fn left_out(total: usize, shown: usize) -> Html {
    html! {
        @if total > shown { p.note { (number((total - shown) as u64)) " more are in the JSON report." } }
    }
}
