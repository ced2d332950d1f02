//! Ends the watching, and says what was covered and what was not.

use std::time::Duration;

use racewatch_model::report::{Coverage, Report, SCHEMA};

use super::Session;

/// How long the last explanations are waited for. A debuginfod server may be slow.
const EXPLANATION_PATIENCE: Duration = Duration::from_secs(30);

impl Session {
    pub fn coverage(&self) -> Coverage {
        Coverage {
            one_off_ms: (self.meter.one_off + self.explainer.cpu).as_secs_f64() * 1e3,
            duration_ms: self.now().as_millis() as u64,
            target_cpu_ms: self.meter.target_cpu.as_millis() as u64,
            first_watch_ms: self.first_watch.map(|time| time.as_millis() as u64),
            lost_records: self.kernel.counters().lost_records,
            ..self.search.coverage()
        }
    }

    pub fn finish(mut self) -> Report {
        self.kernel.want_samples(0);
        self.kernel.run_pmu(false);
        self.search.running().into_iter().for_each(|watch| self.disarm(watch));
        self.earn();
        self.charge();
        let watched_ms = self.now().as_millis() as u64;
        self.judge(EXPLANATION_PATIENCE);
        let mut report = self.report();
        report.coverage.duration_ms = watched_ms;
        if let pending @ 1.. = self.explainer.pending {
            let what = "Findings that are missing, as their debug information took too long to load";
            report.coverage.blind.push(format!("{what}: {pending}."));
        }
        report
    }

    /// The report so far.
    pub fn report(&mut self) -> Report {
        let (suppressed, coverage) = (self.gather_findings() as u64, self.coverage());
        let coverage = Coverage { suppressed, blind: self.blind(&coverage), ..coverage };
        Report { schema: SCHEMA, targets: self.targets.listed.clone(), coverage, findings: self.findings.clone() }
    }

    fn blind(&self, coverage: &Coverage) -> Vec<String> {
        let counters = self.kernel.counters();
        let nothing = match coverage.watches {
            0 if coverage.budget_percent == 0.0 => Some("Nothing was watched, as the budget is 0%."),
            0 if coverage.threads <= 1 => {
                Some("Nothing was watched: the target has one thread, and was not seen to use shared memory.")
            }
            0 if !self.settings.focus.is_empty() => Some("Nothing was watched: nothing in focus was seen to run."),
            0 => Some("Nothing was watched: the target was idle, or the time too short. Races show only under load."),
            _ => None,
        };
        let unadopted = counters.births.saturating_sub(self.targets.born);
        let counted = [
            (unadopted, "Child processes that ended before they could be watched"),
            (
                self.targets.left_out + counters.lost_births,
                "Child processes that were too many, 32-bit, or not permitted to be watched",
            ),
            (self.locks.order.turned_away, "Lock orders that were not kept, as the table was full"),
            (coverage.lost_records, "Records that were lost, as the kernel's buffer was full"),
        ];
        let in_use = self.catalogue.entries().iter().filter(|entry| self.tally.has_run(entry.module.id));
        let named: Vec<_> =
            self.findings.iter().flat_map(|finding| &finding.events).filter_map(|event| event.stack.first()).collect();
        let stripped = in_use.clone().filter(|entry| {
            named.iter().any(|frame| entry.module.path.as_os_str() == &*frame.module) && !entry.symbols.has_debug_info()
        });
        let stripped = stripped.map(|entry| {
            format!(
                "{} has no debug information, so its types are unknown; `racewatch symbolise` can add names later.",
                entry.module.path.display()
            )
        });
        (nothing.map(str::to_owned).into_iter())
            .chain(coverage.blind.iter().cloned())
            .chain(self.unmatched_focus.iter().map(|query| format!("--focus {query} matched nothing.")))
            .chain(counted.iter().filter(|(count, _)| *count > 0).map(|(count, what)| format!("{what}: {count}.")))
            .chain(self.tally.blind())
            .chain(self.catalogue.problems.iter().cloned())
            .chain(stripped)
            .chain(in_use.flat_map(|entry| entry.symbols.problems()))
            .collect()
    }
}
