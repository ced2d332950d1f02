//! What a person at a terminal sees while watching goes on: a progress line, and findings as they come.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use racewatch_model::report::{Finding, Report, Verdict};
use racewatch_report::text::{self, Style};
use rustc_hash::FxHashSet;

use crate::output::Output;
use crate::session::Session;

const REFRESH: Duration = Duration::from_millis(250);
/// A finding that is not confirmed may be, or be explained, by the holds that follow it.
const RIPENING_MS: u64 = 1500;

pub struct Live {
    /// Hidden unless stderr is a terminal.
    progress: ProgressBar,
    /// Set if findings are printed as they come.
    style: Option<Style>,
    shown: FxHashSet<(String, Verdict)>,
    next_refresh: Duration,
}

impl Live {
    pub fn new(shows_progress: bool, style: Option<Style>) -> Self {
        let progress = if shows_progress { ProgressBar::new_spinner() } else { ProgressBar::hidden() };
        progress.set_style(ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is valid"));
        Self { progress, style, shown: FxHashSet::default(), next_refresh: Duration::ZERO }
    }

    pub fn show(&mut self, session: &Session, output: &mut Output) {
        if session.now() < self.next_refresh || self.progress.is_hidden() && self.style.is_none() {
            return;
        }
        self.next_refresh = session.now() + REFRESH;
        let (coverage, findings) = (session.coverage(), session.findings());
        let is_ripe = |finding: &&Finding| {
            finding.verdict == Verdict::Confirmed || finding.first_seen_ms + RIPENING_MS < coverage.duration_ms
        };
        let new = self.unshown(findings.iter().filter(is_ripe));
        if !new.is_empty() {
            let _ = self.progress.suspend(|| output.write(&new));
        }
        let count = |verdict| findings.iter().filter(|finding| finding.verdict == verdict).count();
        self.progress.set_message(text::progress(&coverage, count(Verdict::Confirmed), count(Verdict::Suspected)));
    }

    fn unshown<'a>(&mut self, findings: impl Iterator<Item = &'a Finding>) -> String {
        let Some(style) = self.style else { return String::new() };
        let new = findings.filter(|finding| self.shown.insert((finding.id.clone(), finding.verdict)));
        new.map(|finding| text::finding(finding, style)).collect()
    }

    /// What is left to print, if findings were printed as they came.
    pub fn finish(mut self, report: &Report) -> Option<String> {
        self.progress.finish_and_clear();
        self.style.map(|style| self.unshown(report.findings.iter()) + &text::summary(report, style))
    }
}
