//! The ending of a report: what was found, what was covered, what it cost and what could not be seen.

use racewatch_model::report::{Coverage, Report, Verdict};

use super::words::{counted, number, printable, time};
use super::{FAINT, STRONG, Style, WARNING, verdict_look, verdict_name};

/// A forking server can have thousands of processes.
const TARGETS_NAMED: usize = 3;

pub fn summary(report: &Report, style: Style) -> String {
    let coverage = &report.coverage;
    let row = |look, label: &str, text: String| format!("  {} {text}", style.paint(look, format!("{label:8}")));
    let mut lines = outcome(report, style);
    lines.extend([
        row(FAINT, "watched", watched(report)),
        row(FAINT, "covered", covered(coverage)),
        row(FAINT, "effort", effort(coverage)),
        row(FAINT, "cost", cost(coverage)),
        row(
            FAINT,
            "one-off",
            format!("{} to load, decode and symbolise, outside the budget", time(coverage.one_off_ms)),
        ),
    ]);
    lines.extend(coverage.blind.iter().map(|sentence| row(WARNING, "blind", printable(sentence))));
    lines.join("\n") + "\n"
}

fn outcome(report: &Report, style: Style) -> Vec<String> {
    let count = |verdict| report.findings.iter().filter(|finding| finding.verdict == verdict).count() as u64;
    let tally = |verdict| {
        let look = if count(verdict) > 0 { verdict_look(verdict) } else { anstyle::Style::new() };
        style.paint(look, format!("{} {}", number(count(verdict)), verdict_name(verdict)))
    };
    let mut tallies = vec![tally(Verdict::Confirmed), tally(Verdict::Suspected)];
    if count(Verdict::Benign) > 0 {
        tallies.push(tally(Verdict::Benign) + if style.benign { "" } else { " (hidden; `--benign` shows them)" });
    }
    if report.coverage.suppressed > 0 {
        tallies.push(format!("{} suppressed", number(report.coverage.suppressed)));
    }
    let mut lines = vec![format!("{} {}", style.paint(STRONG, "racewatch:"), tallies.join(", "))];
    if count(Verdict::Confirmed) + count(Verdict::Suspected) == 0 {
        lines.push(if report.coverage.watches == 0 {
            "  Nothing was watched, so this run is not proof of absence.".to_owned()
        } else {
            "  Sampling found nothing to report, which is not proof of absence: a longer watch covers more.".to_owned()
        });
    }
    lines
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
        format!("{:.2}% estimated, against a budget of {}%", coverage.cost_percent, tidy(coverage.budget_percent));
    if parts.is_empty() { total } else { format!("{total} ({})", parts.join(", ")) }
}

/// A budget that went through a fraction prints as it was typed: 0.7, not 0.7000000000000001.
fn tidy(percent: f64) -> f64 {
    (percent * 1e6).round() / 1e6
}
