#!/bin/sh
# Fuzzes each parser, or those named, under libFuzzer. Inputs and crashes are kept in the target folder.
# usage: run.sh SECONDS [PARSER...]
set -eu
here=$(cd "$(dirname "$0")" && pwd)
cd "$here/../.."
target=${CARGO_TARGET_DIR:-target}
seconds=$1
shift

RUSTC_WORKSPACE_WRAPPER=$here/instrument.sh \
    cargo build --profile test -p racewatch-fuzz --features libfuzzer-sys/link_libfuzzer
for parser in ${*:-$("$target/debug/fuzz")}; do
    inputs=$target/fuzz/$parser
    mkdir -p "$inputs"
    FUZZ_PARSER=$parser FUZZ_INPUTS=$inputs "$target/debug/fuzz" "$inputs" -max_total_time="$seconds" -timeout=20 \
        -rss_limit_mb=1536 -artifact_prefix="$inputs-" >"$inputs.log" 2>&1 || {
        tail -n 30 "$inputs.log"
        exit 1
    }
    echo "$parser: $(tail -n 1 "$inputs.log")"
done
