//! Guards in words.

use std::collections::BTreeSet;

use racewatch_guard::{Counters, Guard, Refusal, Region, State, Status};
use racewatch_model::report::Frame;
use racewatch_report::text::printable;

fn located(frame: &Frame) -> String {
    frame
        .function
        .as_ref()
        .map_or_else(|| frame.short_place(), |function| format!("{function} at {}", frame.short_place()))
}

fn region(region: &Region) -> Vec<String> {
    let (first, last) = (region.first.short_place(), region.last.short_place());
    let extent = if first == last { String::new() } else { format!(" to {last}") };
    let manner = if region.shared { "shared   " } else { "exclusive" };
    let lock = if region.outside_lock { ", from before the lock that is held there" } else { "" };
    let plural = if region.instructions == 1 { "" } else { "s" };
    let heading =
        format!("  {manner}  {}{extent} ({} instruction{plural}{lock})", located(&region.first), region.instructions);
    let sources = [region.first.source.as_ref(), region.last.source.as_ref().filter(|_| first != last)];
    [heading].into_iter().chain(sources.into_iter().flatten().map(|line| format!("               | {line}"))).collect()
}

/// What it is a guard for.
pub fn subject(guard: &Guard) -> String {
    let ids: BTreeSet<_> = guard.findings.iter().map(|finding| finding.id.as_str()).collect();
    let ids = Vec::from_iter(ids);
    let variable = guard.findings.iter().find_map(|finding| finding.variable.as_ref());
    format!("{}{}", ids.join(", "), variable.map_or(String::new(), |name| format!(" on {name}")))
}

fn lines(lines: impl IntoIterator<Item = String>) -> String {
    lines.into_iter().map(|line| printable(&line) + "\n").collect()
}

pub fn plan(guard: &Guard) -> String {
    let locks = if guard.per_object { "a lock for each object" } else { "one lock" };
    let heading = format!("Guard for {}: {locks}, with a timeout of {} ms", subject(guard), guard.timeout_ms);
    let uncovered =
        guard.uncovered.iter().map(|frame| format!("  unguarded  {} (it cannot be patched)", located(frame)));
    lines([heading].into_iter().chain(guard.regions.iter().flat_map(region)).chain(uncovered))
}

fn counters(Counters { passes, delayed, timeouts }: Counters) -> String {
    format!("passes {passes}, conflicts delayed {delayed}, timeouts {timeouts}")
}

fn state(state: State) -> &'static str {
    match state {
        State::Active => "active",
        State::GaveUp => "off: it kept timing out, so it lets every thread pass; lift it",
        State::Interrupted => "off: racewatch died while changing it; add it again, or lift it",
    }
}

pub fn status(status: &Status) -> String {
    format!("{}  {}; {}\n", plan(&status.guard), counters(status.counters), state(status.state))
}

/// `named` are the findings that were to be lifted; none stands for all.
pub fn lifted(status: &Status, named: &[String]) -> String {
    let mut guard = status.guard.clone();
    guard.findings.retain(|finding| named.is_empty() || named.contains(&finding.id));
    lines([format!("Lifted the guard for {}: {}.", subject(&guard), counters(status.counters))])
}

pub fn refusal(id: &str, refusal: &Refusal) -> String {
    format!("no guard for {id}: {refusal}")
}
