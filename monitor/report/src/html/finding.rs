//! One finding: what it is, why it is believed, what to change, and where each thread was.

use maud::{Html, html};
use percent_encoding::utf8_percent_encode;
use racewatch_model::report::{Event, Finding, Verdict};

use super::timeline::Lanes;
use super::{graph, left_out, stack, text, timeline};
use crate::URI_PATH;
use crate::wording::event::Names;
use crate::wording::finding::{RELATED, facts, kinds, subject, verdict_name};
use crate::wording::waits::Waits;

/// How many groups of stuck threads are shown, and how many related accesses.
const OTHERS: usize = 8;

/// `ID`, or `SERVICE/ID`: two services can have the same bug.
pub fn anchor(finding: &Finding) -> String {
    let service = finding.tracking.service.as_ref().map(|service| text(service) + "/");
    utf8_percent_encode(&(service.unwrap_or_default() + &text(&finding.id)), URI_PATH).to_string()
}

pub fn badge(finding: &Finding) -> Html {
    let verdict = verdict_name(finding.verdict);
    html! { span.badge.(verdict).muted[finding.tracking.muted] { (verdict) } }
}

/// What needs nobody's attention starts folded.
pub fn article(finding: &Finding) -> Html {
    let names = Names::new(finding);
    let (subject, storage) = subject(finding).unzip();
    let stuck = finding.stuck.iter().map(|group| (names.stuck(group), &group.wait));
    let related = finding.related.iter().map(|event| (names.sentence(event), event));
    html! {
        article id=(anchor(finding)) {
            details open[finding.verdict != Verdict::Benign && !finding.tracking.muted] {
                summary {
                    h2 {
                        (badge(finding)) " " (kinds(finding))
                        @if let Some(subject) = subject { " on " code { (text(&subject)) } }
                    }
                    span.facts {
                        @for fact in storage.flatten().into_iter().chain(facts(finding)) { span { (text(&fact)) } " " }
                    }
                }
                p.reason { (text(&finding.reason)) }
                @if let Some(fix) = &finding.fix { p.fix { strong { "Fix" } " " span { (text(fix)) } } }
                @if let Some(waits) = Waits::of(finding) {
                    @let lanes = Lanes::along(&waits, finding);
                    (graph::figure(&waits, &lanes, names))
                    (timeline::by_thread(finding, &lanes, names))
                } @else {
                    (timeline::in_order(finding, names))
                }
                (others("stuck behind it", stuck))
                (others(RELATED, related))
            }
        }
    }
}

fn others<'a>(heading: &str, events: impl ExactSizeIterator<Item = (String, &'a Event)>) -> Html {
    let total = events.len();
    html! {
        @if total > 0 {
            h3 { (heading) }
            ul.others {
                @for (sentence, event) in events.take(OTHERS) {
                    li { p { (text(&sentence)) } (stack::site(&event.stack)) }
                }
            }
            (left_out(total, OTHERS))
        }
    }
}
