//! Charges the budget for racewatch's own CPU time, and for what the kernel's counters show.

use std::time::Duration;

use racewatch_engine::{Cost, Observation, Others};
use racewatch_probe::scheduling::{host_totals, thread_cpu_time};
use racewatch_probe::{Counters, Kernel};

use super::Session;

pub struct Meter {
    /// The main thread's CPU time up to here is either charged or one-off.
    settled: Duration,
    counters: Counters,
    pub one_off: Duration,
    pub target_cpu: Duration,
    paid_at: Duration,
    host: Option<HostTotals>,
}

/// As they were when last read, plus what the targets have added since.
struct HostTotals {
    read_at: Duration,
    switches: u64,
    cpu: Duration,
}

/// The kernel counts the host's CPU time in hundredths of a second, and reading it is dear on a large machine.
const HOST_PERIOD: Duration = Duration::from_millis(500);

impl Meter {
    /// All that the main thread has done so far is start-up.
    pub fn start(kernel: &Kernel) -> Self {
        let so_far = thread_cpu_time();
        Self {
            settled: so_far,
            counters: kernel.counters(),
            one_off: so_far,
            target_cpu: Duration::ZERO,
            paid_at: Duration::ZERO,
            host: None,
        }
    }

    /// The main thread's CPU time, less what has been one-off.
    pub fn clock(&self) -> Duration {
        thread_cpu_time() - self.one_off
    }

    /// What has been done since the clock read `began` is one-off.
    pub fn set_apart_since(&mut self, began: Duration) {
        let took = self.clock() - began;
        self.one_off += took;
        self.settled += took;
    }
}

impl Session {
    /// Work that is done once for a module or a finding, and is reported apart from the budget.
    pub(super) fn one_off(&mut self, work: impl FnOnce(&mut Self)) {
        let began = self.meter.clock();
        work(self);
        self.meter.set_apart_since(began);
    }

    /// Work that finds candidates, which has its own part of the budget.
    pub(super) fn exploring(&mut self, work: impl FnOnce(&mut Self)) {
        let began = self.meter.clock();
        work(self);
        self.observe(Observation::Explored(self.meter.clock() - began));
    }

    /// Pays the budget out.
    pub(super) fn earn(&mut self) {
        let now = self.now();
        let cpu = self.targets.take_cpu(now);
        self.meter.target_cpu += cpu;
        self.meter.host.iter_mut().for_each(|host| host.cpu += cpu);
        // Time in which racewatch was stopped earns nothing beyond what the targets' own CPU time does.
        let watched = now - std::mem::replace(&mut self.meter.paid_at, now);
        let watched = if self.signals.take_continued() { watched.min(cpu) } else { watched };
        self.observe(Observation::Elapsed { watched, cpu });
    }

    /// Tells the search what the rest of the host is doing. The targets have made `switches` since the last call.
    pub(super) fn meter_host(&mut self, switches: u64) {
        let now = self.now();
        // A thread that sleeps and wakes counts one switch, and the host two.
        self.meter.host.iter_mut().for_each(|host| host.switches += 2 * switches);
        if self.meter.host.as_ref().is_none_or(|host| now >= host.read_at + HOST_PERIOD)
            && let Some((switches, cpu)) = host_totals()
            && let Some(old) = self.meter.host.replace(HostTotals { read_at: now, switches, cpu })
        {
            let others = Others { switches: switches.saturating_sub(old.switches), cpu: cpu.saturating_sub(old.cpu) };
            self.observe(Observation::Host { span: now - old.read_at, others });
        }
    }

    pub(super) fn charge(&mut self) {
        let (cpu, new) = (thread_cpu_time(), self.kernel.counters());
        let own = cpu.saturating_sub(std::mem::replace(&mut self.meter.settled, cpu));
        let old = std::mem::replace(&mut self.meter.counters, new);
        let traps = |count: u64| self.kernel.calibration.prices.trap * count as u32;
        let pmu = traps(new.pmu_interrupts - old.pmu_interrupts);
        let costs = [
            (Cost::Monitor, own + new.reflex_cpu - old.reflex_cpu),
            (Cost::Sampling, pmu + new.sampling - old.sampling),
            (Cost::Armed, new.slow_copies - old.slow_copies),
            (Cost::Traps, traps(new.stray_traps - old.stray_traps)),
        ];
        costs.into_iter().for_each(|(cost, time)| self.observe(Observation::Spent(cost, time)));
        self.observe(Observation::Explored(pmu));
    }
}
