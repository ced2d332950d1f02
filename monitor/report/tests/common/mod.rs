//! A sample report, and the settings of the property tests.

use proptest::test_runner::{Config, RngSeed};
use racewatch_model::report::Report;

pub fn sample() -> Report {
    racewatch_report::json::read(include_str!("../fixtures/report.json")).unwrap()
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
