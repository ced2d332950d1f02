#!/bin/sh
# Cargo runs this in place of rustc for racewatch's own crates, so that libFuzzer sees their coverage.
[ "${CARGO_CRATE_NAME:-}" != build_script_build ] || exec "$@"
exec "$@" -Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=3 -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-trace-compares
