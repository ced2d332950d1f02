//! The whole run in words: what was covered, what it cost, and what finding nothing means.

use racewatch_model::report::{Coverage, Report, Verdict};

use super::words::{counted, number, percent, printable, time};

/// A forking server can have thousands of processes.
const TARGETS_NAMED: usize = 3;

pub fn count(report: &Report, verdict: Verdict) -> u64 {
    report.findings.iter().filter(|finding| finding.verdict == verdict).count() as u64
}

/// None if there is something to report.
pub fn caveat(report: &Report) -> Option<&'static str> {
    if report.findings.iter().any(|finding| finding.verdict != Verdict::Benign) {
        None
    } else if report.coverage.watches == 0 {
        Some("Nothing was watched, so this run is not proof of absence.")
    } else {
        Some("Sampling found nothing to report, which is not proof of absence: a longer watch covers more.")
    }
}

/// Labels, and what each has to say. Stored findings can come without the run behind them, and then there are none.
pub fn rows(report: &Report) -> Vec<(&'static str, String)> {
    let coverage = &report.coverage;
    if report.targets.is_empty() && *coverage == Coverage::default() {
        return Vec::new();
    }
    vec![
        ("watched", watched(report)),
        ("covered", covered(coverage)),
        ("effort", effort(coverage)),
        ("cost", cost(coverage)),
        ("one-off", format!("{} to load, decode and symbolise, outside the budget", time(coverage.one_off_ms))),
    ]
}

fn watched(report: &Report) -> String {
    let named = report.targets.iter().take(TARGETS_NAMED);
    let mut targets: Vec<_> =
        named.map(|target| format!("{} (pid {})", printable(&target.executable), target.pid)).collect();
    if report.targets.len() > TARGETS_NAMED {
        targets.push(format!("and {} more", number((report.targets.len() - TARGETS_NAMED) as u64)));
    }
    let coverage = &report.coverage;
    let (duration, cpu) = (time(coverage.duration_ms as f64), time(coverage.target_cpu_ms as f64));
    format!("{} for {duration}, in which the target used {cpu} of CPU", targets.join(", ")).trim_start().to_owned()
}

fn covered(coverage: &Coverage) -> String {
    format!(
        "{} of {}, {} of {}, {} seen",
        number(coverage.threads_watched),
        counted(coverage.threads, "thread", "threads"),
        number(coverage.candidates_tested),
        counted(coverage.candidates, "candidate", "candidates"),
        counted(coverage.sites, "site", "sites"),
    )
}

fn effort(coverage: &Coverage) -> String {
    let first = coverage.first_watch_ms.map(|ms| format!(" (the first after {})", time(ms as f64)));
    format!(
        "{}{}, {}, {}",
        counted(coverage.watches, "watch", "watches"),
        first.unwrap_or_default(),
        counted(coverage.traps, "trap", "traps"),
        counted(coverage.holds, "hold", "holds"),
    )
}

fn cost(coverage: &Coverage) -> String {
    let ms = coverage.cost_ms;
    let mut parts = [
        ("traps", ms.traps),
        ("holds", ms.holds),
        ("arming", ms.arming),
        ("armed time", ms.armed),
        ("sampling", ms.sampling),
        ("monitor", ms.monitor),
    ];
    parts.sort_by(|a, b| b.1.total_cmp(&a.1));
    let parts: Vec<_> =
        parts.iter().filter(|(_, ms)| *ms > 0.0).map(|(name, ms)| format!("{name} {}", time(*ms))).collect();
    let total =
        format!("{:.2}% estimated, against a budget of {}", coverage.cost_percent, percent(coverage.budget_percent));
    if parts.is_empty() { total } else { format!("{total} ({})", parts.join(", ")) }
}
