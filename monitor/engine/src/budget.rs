//! The budget: a share of the CPU time that the targets use, counted as at least one core.

use std::time::Duration;

use racewatch_model::report::CostParts;

/// Costs are estimates, and they miss what a target loses to colder caches: on a saturated host it loses about 1.15 times
/// the estimate, and 0.1% more. This much of the budget is planned with.
const PLANNED: f64 = 0.6;
/// The budget holds on average over this much CPU time. Half of it may be spent at once at the start.
const AVERAGING: Duration = Duration::from_secs(4);
/// Savings are limited to this many seconds of income, so that a quiet hour buys no burst.
const SAVINGS: f64 = 1.0;

/// A fraction: 0.01 is 1%.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Share(pub f64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cost {
    Traps,
    Holds,
    Arming,
    Armed,
    Sampling,
    Monitor,
}

/// Seconds that may be spent. It goes into debt, as costs are known only afterwards.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Account {
    pub balance: f64,
}

impl Account {
    pub fn earn(&mut self, income: f64, limit: f64) {
        self.balance = self.balance.max((self.balance + income).min(limit));
    }
}

#[derive(Debug)]
pub(crate) struct Budget {
    pub share: Share,
    pub account: Account,
    /// The CPU time that the share applies to.
    basis: Duration,
    cores: f64,
    spent: CostParts,
}

impl Budget {
    pub fn new(share: Share) -> Self {
        let balance = share.0 * PLANNED * AVERAGING.as_secs_f64() / 2.0;
        Self { share, account: Account { balance }, basis: Duration::ZERO, cores: 1.0, spent: CostParts::default() }
    }

    /// Seconds of income a second.
    pub fn rate(&self) -> f64 {
        self.share.0 * PLANNED * self.cores
    }

    pub fn savings_limit(&self) -> f64 {
        self.rate() * SAVINGS
    }

    /// The targets used `cpu` while `wall` passed. Returns the income, of which `effort` is the part that is drawn.
    pub fn earn(&mut self, wall: Duration, cpu: Duration, effort: f64) -> f64 {
        // The advance is paid back out of the first seconds' income.
        let allowed = |basis: Duration| basis.max((basis + AVERAGING) / 2).as_secs_f64() * self.share.0 * PLANNED;
        let basis = self.basis + wall.max(cpu);
        let income = (allowed(basis) - allowed(self.basis)) * effort;
        self.basis = basis;
        if !wall.is_zero() {
            self.cores = cpu.div_duration_f64(wall).max(1.0);
        }
        self.account.earn(income, self.savings_limit().max(income));
        income
    }

    pub fn charge(&mut self, cost: Cost, seconds: f64) {
        self.account.balance -= seconds;
        *match cost {
            Cost::Traps => &mut self.spent.traps,
            Cost::Holds => &mut self.spent.holds,
            Cost::Arming => &mut self.spent.arming,
            Cost::Armed => &mut self.spent.armed,
            Cost::Sampling => &mut self.spent.sampling,
            Cost::Monitor => &mut self.spent.monitor,
        } += seconds * 1e3;
    }

    pub fn spent(&self) -> CostParts {
        self.spent
    }

    pub fn cost_percent(&self) -> f64 {
        let CostParts { traps, holds, arming, armed, sampling, monitor } = self.spent;
        (traps + holds + arming + armed + sampling + monitor) / 10.0 / self.basis.max(AVERAGING).as_secs_f64()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greedy_spender_stays_within_the_share_at_all_times() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut budget = Budget::new(Share(0.002 + rng.f64() / 20.0));
            for _ in 0..200 {
                let wall = Duration::from_millis(rng.u64(0..300));
                budget.earn(wall, wall.mul_f64(rng.f64() * 8.0), 1.0);
                while budget.account.balance > 0.0 {
                    budget.charge(Cost::Holds, rng.f64() * 0.001);
                }
                assert!(budget.cost_percent() <= budget.share.0 * 100.0, "{budget:?}");
            }
        }
    }

    #[test]
    fn a_quiet_hour_buys_no_burst() {
        let mut budget = Budget::new(Share(0.01));
        budget.charge(Cost::Traps, budget.account.balance);
        for _ in 0..36_000 {
            budget.earn(Duration::from_millis(100), Duration::ZERO, 1.0);
        }
        assert!((0.005..=0.01).contains(&budget.account.balance), "{budget:?}");
    }
}
