use racewatch_daemon::budget::{Demand, Meter, divide};
use racewatch_model::report::{CostParts, Coverage};

#[test]
fn the_modest_get_all_they_ask_and_the_rest_share_equally() {
    let demands = [(0.25, 4.0), (0.125, 1.0), (0.5, 1.0)].map(|(budget, cores)| Demand { budget, cores });
    assert_eq!(divide(0.625, &demands), [0.0625, 0.125, 0.25]);
    assert_eq!(divide(2.0, &demands), [0.25, 0.125, 0.5]);
}

#[test]
fn no_budget_is_ever_exceeded_and_none_is_wasted() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let demand = |_| Demand { budget: rng.f64() * 0.02, cores: 1.0 + rng.f64() * 8.0 };
        let demands: Vec<_> = (0..12).map(demand).collect();
        let available = rng.f64();
        let shares = divide(available, &demands);
        assert!(shares.iter().zip(&demands).all(|(share, demand)| (0.0..=demand.budget).contains(share)));
        let given: f64 = shares.iter().zip(&demands).map(|(share, demand)| share * demand.cores).sum();
        let asked: f64 = demands.iter().map(|demand| demand.budget * demand.cores).sum();
        assert!((given - asked.min(available)).abs() < 1e-12);
    }
}

#[test]
fn the_meter_follows_a_change() {
    let (mut meter, mut coverage) = (Meter::default(), Coverage::default());
    for (cost_ms, cpu_ms, cost, cores) in [(40.0, 4000, 0.01, 4.0), (2.0, 100, 0.002, 1.0)] {
        for _ in 0..300 {
            coverage.cost_ms = CostParts { traps: coverage.cost_ms.traps + cost_ms, ..CostParts::default() };
            coverage.target_cpu_ms += cpu_ms;
            coverage.duration_ms += 1000;
            meter.read(&coverage);
        }
        assert!((meter.cost() - cost).abs() < 1e-5 && (meter.cores() - cores).abs() < 1e-3, "{meter:?}");
    }
}
