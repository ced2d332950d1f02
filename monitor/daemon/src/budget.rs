//! Divides the host's budget among the workers, and meters what each service pays.

use racewatch_model::report::Coverage;

/// Recent costs are averaged over about this many milliseconds.
const WINDOW_MS: f64 = 30_000.0;
/// A worker's budget holds on average over this much, and it may spend half of that at its start.
const AVERAGING_MS: f64 = 3000.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Demand {
    /// The fraction that the service's configuration allows.
    pub budget: f64,
    /// The cores that it keeps busy, counted as at least one.
    pub cores: f64,
}

/// Each service's fraction, so that all together cost at most `available` cores. Those that ask for less than an equal
/// part get all they ask for, and the others share the rest equally.
pub fn divide(mut available: f64, demands: &[Demand]) -> Vec<f64> {
    let asked = |index: usize| demands[index].budget * demands[index].cores;
    let mut order: Vec<_> = (0..demands.len()).collect();
    order.sort_by(|&one, &other| asked(one).total_cmp(&asked(other)));
    let mut shares = vec![0.0; demands.len()];
    for (served, &index) in order.iter().enumerate() {
        let part = available.max(0.0) / (demands.len() - served) as f64;
        shares[index] = demands[index].budget.min(part / demands[index].cores);
        available -= shares[index] * demands[index].cores;
    }
    shares
}

/// One worker's recent cost, from its running totals.
#[derive(Clone, Debug, Default)]
pub struct Meter {
    totals: [f64; 3],
    /// Cost, the service's CPU time, and time, in milliseconds that fade.
    recent: [f64; 3],
}

impl Meter {
    pub fn read(&mut self, coverage: &Coverage) {
        let parts = coverage.cost_ms;
        let cost = parts.traps + parts.holds + parts.arming + parts.armed + parts.sampling + parts.monitor;
        let totals = [cost, coverage.target_cpu_ms as f64, coverage.duration_ms as f64];
        let fade = (-(totals[2] - self.totals[2]).max(0.0) / WINDOW_MS).exp();
        self.recent = std::array::from_fn(|n| self.recent[n] * fade + (totals[n] - self.totals[n]).max(0.0));
        self.totals = totals;
    }

    pub fn cost(&self) -> f64 {
        let [cost, cpu, time] = self.recent;
        cost / cpu.max(time).max(AVERAGING_MS)
    }

    pub fn cores(&self) -> f64 {
        let [_, cpu, time] = self.recent;
        (cpu / time.max(1.0)).max(1.0)
    }
}
