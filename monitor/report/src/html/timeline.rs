//! The events of a finding, each beside its source line.

use std::collections::HashSet;

use maud::{Html, html};
use racewatch_model::Tid;
use racewatch_model::report::{Event, Finding, Kind};

use super::{left_out, stack, text};
use crate::wording::event::{Names, deed, objects};
use crate::wording::waits::Waits;

const EVENTS: usize = 32;
/// The style sheet has this many colours for threads.
const COLOURS: usize = 4;

/// The threads of a finding in the order in which they appear, which gives each its side and its colour.
pub struct Lanes(Vec<Tid>);

impl Lanes {
    fn new<'a>(events: impl Iterator<Item = &'a Event>) -> Self {
        let mut seen = HashSet::new();
        Self(events.map(|event| event.thread).filter(|&thread| seen.insert(thread)).collect())
    }

    /// In a lock bug, threads follow the chain of waits.
    pub fn along(waits: &Waits, finding: &Finding) -> Self {
        Self::new(waits.links.iter().map(|link| link.wait).chain(&finding.events))
    }

    /// A class of the style sheet.
    pub fn colour(&self, thread: Tid) -> String {
        format!("t{}", self.0.iter().take_while(|&&other| other != thread).count() % COLOURS)
    }
}

/// Time runs down the page, with the first thread on the left and the others on the right.
pub fn in_order(finding: &Finding, names: Names) -> Html {
    let events = &finding.events[..finding.events.len().min(EVENTS)];
    let lanes = Lanes::new(events.iter());
    let has_region = finding.kind == Kind::AtomicityViolation && events.len() == 3;
    html! {
        ol.timeline {
            @for (index, event) in events.iter().enumerate() {
                li.(lanes.colour(event.thread)).right[event.thread != events[0].thread] {
                    @if has_region && index == 1 { span.region { "the other thread comes in between" } }
                    div.card { p.thread { (text(&names.thread(event))) } (step(event)) }
                }
            }
        }
        (left_out(finding.events.len(), EVENTS))
    }
}

/// The events of a lock bug have an order within each thread only.
pub fn by_thread(finding: &Finding, lanes: &Lanes, names: Names) -> Html {
    let of_thread = |thread| finding.events.iter().filter(move |event| event.thread == thread);
    let shown: Vec<_> = lanes.0.iter().copied().flat_map(of_thread).take(EVENTS).collect();
    html! {
        div.threads {
            @for events in shown.chunk_by(|a, b| a.thread == b.thread) {
                @let named = events.iter().find(|event| event.thread_name.is_some()).unwrap_or(&events[0]);
                div.card.(lanes.colour(named.thread)) {
                    p.thread { (text(&names.thread(named))) }
                    @for event in events { (step(event)) }
                }
            }
        }
        (left_out(finding.events.len(), EVENTS))
    }
}

fn step(event: &Event) -> Html {
    html! {
        div.step {
            p {
                strong { (text(&deed(event))) }
                @if let Some(locks) = objects(&event.holding) { span.holding { ", holding " (text(&locks)) } }
            }
            (stack::site(&event.stack))
        }
    }
}
