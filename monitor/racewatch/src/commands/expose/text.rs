//! What `expose` and `replay` have to say, as text.

use std::fs;

use racewatch_expose::account::{Account, Consequence, Counts, Crash, Exposure, Order, Provoked};
use racewatch_expose::{Replayed, Schedule};
use racewatch_model::report::{Action, Verdict};
use racewatch_report::text::{self, Style, counted, number, printable};

const SHOWN: usize = 5;

fn row(label: &str, text: &str) -> String {
    format!("  {label:8} {}\n", printable(text))
}

/// The label stands only before the first.
fn rows(label: &str, texts: impl Iterator<Item = String>) -> String {
    texts.enumerate().map(|(index, text)| row(if index == 0 { label } else { "" }, &text)).collect()
}

pub fn account(Account { report, expose, .. }: &Account, style: Style) -> String {
    let mut text: String = report.findings.iter().map(|finding| text::finding(finding, style)).collect();
    let runs = counted(expose.runs as u64, "run", "runs");
    text += &match expose.failure {
        Some(_) => failure(expose),
        None => format!("racewatch: no failure in {runs}\n"),
    };
    let count = |verdict| report.findings.iter().filter(|finding| finding.verdict == verdict).count();
    text += &row("found", &format!("{} confirmed, {} suspected", count(Verdict::Confirmed), count(Verdict::Suspected)));
    let races = expose.races.iter().take(SHOWN).map(|race| {
        let (forced, reversed) = (consequence(race.consequence), consequence(race.consequence_reversed));
        let is_symmetric = race.order.places[0] == race.order.places[1];
        format!(
            "{}: {forced}{}",
            order(&race.order),
            if is_symmetric { String::new() } else { format!("; reversed: {reversed}") }
        )
    });
    let more =
        expose.races.len().checked_sub(SHOWN + 1).map(|more| format!("and {} more in the JSON report", more + 1));
    text += &rows("races", races.chain(more));
    let best = expose.patterns.iter().take(SHOWN).filter(|it| it.score >= expose.patterns[0].score / 2.0);
    let patterns = best.map(|it| {
        format!(
            "{:.2}  {} (in {} failing and {} passing runs)",
            it.score,
            order(&it.order),
            it.failing_runs,
            it.passing_runs
        )
    });
    text += &rows("ranked", patterns);
    let interleavings = &expose.interleavings;
    text += &row("orders", &counts(&interleavings.access_orders));
    if interleavings.lock_nestings > 0 {
        let nestings = counted(interleavings.lock_nestings as u64, "nesting", "nestings");
        text += &row("locks", &format!("{nestings}; cycles: {}", counts(&interleavings.lock_cycles)));
    }
    let coverage = &report.coverage;
    let (threads, sites) = (counted(coverage.threads, "thread", "threads"), counted(coverage.sites, "site", "sites"));
    let delays = counted(coverage.holds, "delay", "delays");
    let failed = if expose.failed_runs > 0 { format!(" ({} failed)", expose.failed_runs) } else { String::new() };
    text += &row("effort", &format!("{runs}{failed}, {threads}, {sites}, {delays}; seed {}", expose.seed));
    if expose.runs == 1 && expose.failure.is_none() && coverage.candidates_tested == 0 && !report.targets.is_empty() {
        text += &row("note", "A short command is only observed in its first run. Give --runs 20 to provoke it.");
    }
    text + &rows("blind", coverage.blind.iter().cloned())
}

/// Empty if there was none.
pub fn failure(expose: &Exposure) -> String {
    let Some(Provoked { failure, run, crash, passes_undelayed, schedule, delays, replays, reproduced }) =
        &expose.failure
    else {
        return String::new();
    };
    let mut text = format!("racewatch: in run {run} the command {failure}{}\n", site(crash.as_ref()));
    if *passes_undelayed == Some(false) {
        text += &row("note", "It fails with no delay too.");
    }
    text += &rows("delays", delays.iter().cloned());
    let record = match replays {
        0 => "not tried yet".to_owned(),
        _ => format!("it failed in {reproduced} of {}", counted((*replays).into(), "try", "tries")),
    };
    text + &rows("replay", schedule.iter().map(|path| format!("racewatch replay {}   ({record})", quoted(path))))
}

pub fn replayed(schedule: &Schedule, replayed: &Replayed, runs: u32, style: Style) -> String {
    let mut text = replayed.hang.as_ref().map(|finding| text::finding(finding, style)).unwrap_or_default();
    let outcome = match replayed.failure {
        Some(failure) if failure == schedule.failure => {
            format!("the command {failure} again{}", site(replayed.crash.as_ref()))
        }
        Some(failure) => {
            format!("the command {failure}{}; before, it {}", site(replayed.crash.as_ref()), schedule.failure)
        }
        None if replayed.interrupted.is_some() => "interrupted".to_owned(),
        None if replayed.stopped.is_some() => "the threads are in order; `continue` leads to the failure".to_owned(),
        None if runs > 1 => format!("the command passed {runs} times; before, it {}", schedule.failure),
        None => format!("the command passed; before, it {}", schedule.failure),
    };
    text += &format!("racewatch: {outcome}\n");
    text += &rows("mapped", replayed.mapped.iter().cloned());
    if replayed.forced < schedule.delay_count() && replayed.failure.is_none() {
        let (missed, all) = (schedule.delay_count() - replayed.forced, schedule.delay_count());
        text +=
            &row("note", &format!("{missed} of {all} delays could not bring the threads together, as after a fix."));
    }
    if replayed.has_dumped_core {
        let pattern = fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap_or_default();
        text += &row("core", &format!("dumped as kernel.core_pattern says: {}", pattern.trim()));
    }
    text
}

fn site(crash: Option<&Crash>) -> String {
    let function = |crash: &Crash| crash.at.function.as_ref().map_or(String::new(), |name| format!(" in {name}"));
    crash.map_or(String::new(), |crash| printable(&format!(" at {}{}", crash.at.short_place(), function(crash))))
}

fn order(order: &Order) -> String {
    let access = |n: usize| {
        format!(
            "{} at {}",
            if order.actions[n] == Action::Write { "write" } else { "read" },
            order.places[n].short_place()
        )
    };
    format!(
        "{}{} before {}",
        order.variable.as_ref().map_or(String::new(), |name| format!("{name}, ")),
        access(0),
        access(1)
    )
}

fn consequence(consequence: Consequence) -> &'static str {
    match consequence {
        Consequence::NotForced => "not forced",
        Consequence::NoneSeen => "none seen",
        Consequence::DifferentOutput => "different output",
        Consequence::Failure => "failure",
        Consequence::Hang => "hang",
        Consequence::Crash => "crash",
    }
}

fn counts(counts: &Counts) -> String {
    let [possible, seen, tried, forced] =
        [counts.possible, counts.seen, counts.tried, counts.forced].map(|count| number(count as u64));
    format!("{possible} possible, {seen} seen, {tried} tried, {forced} forced")
}

/// So that it can be pasted into a shell.
fn quoted(path: &str) -> String {
    let is_plain = path.chars().all(|it| it.is_alphanumeric() || "/._-+".contains(it));
    if is_plain { path.to_owned() } else { format!("'{}'", path.replace('\'', r"'\''")) }
}
