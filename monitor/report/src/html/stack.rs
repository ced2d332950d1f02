//! A stack: its source line, and the rest folded beneath it.

use maud::{Html, html};
use racewatch_model::report::Frame;

use super::{left_out, text};
use crate::wording::stack::{NO_STACK, Run, excerpt, folded, is_own, own_frame, place};

const FRAMES: usize = 40;

/// `stock.c:88`
pub fn short_place(frame: &Frame) -> String {
    crate::wording::words::printable(&frame.short_place())
}

pub fn site(frames: &[Frame]) -> Html {
    let Some(own) = own_frame(frames) else { return html! { p.note { (NO_STACK) } } };
    let runs: Vec<_> = folded(frames).collect();
    html! {
        (source(own))
        details.stack {
            summary title="Show the stack" { (call(own, &short_place(own))) }
            ol { @for run in runs.iter().take(FRAMES) { (frame(run)) } }
            @if let Some(next) = runs.get(FRAMES) { (left_out(frames.len(), next.depth)) }
        }
    }
}

fn frame(Run { depth, frame, repeats }: &Run) -> Html {
    html! {
        li.library[!is_own(frame)] value=(depth) {
            (call(frame, &place(frame)))
            @if frame.inlined { span.note { " (inlined)" } }
            (source(frame))
            @if let Some(repeats) = repeats { p.note { (repeats) } }
        }
    }
}

fn call(frame: &Frame, place: &str) -> Html {
    html! {
        @if let Some(function) = &frame.function { code { (text(function)) } " at " }
        span.place { (text(place)) }
    }
}

fn source(frame: &Frame) -> Html {
    html! {
        @if let Some(excerpt) = excerpt(frame) {
            div.source { @if let Some(line) = frame.line { span { (line) } } code { (excerpt) } }
        }
    }
}
