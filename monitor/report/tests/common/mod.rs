//! Sample reports, and the settings of the property tests.

use proptest::test_runner::{Config, RngSeed};
use racewatch_model::report::Report;

/// As the first release wrote it: with no objects, locks, fixes or related accesses.
pub fn sample() -> Report {
    racewatch_report::json::read(include_str!("../fixtures/report.json")).unwrap()
}

/// A finding of each shape that has a drawing or lock events.
pub fn kinds() -> Report {
    racewatch_report::json::read(include_str!("../fixtures/kinds.json")).unwrap()
}

pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
