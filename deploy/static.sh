#!/bin/sh
# Links a racewatch that needs no shared library, as FILE.
#
# Only the last step differs from `cargo build --release`, so everything compiled for that is used again. The crates
# ask for their C libraries as shared objects; linker scripts of the same names hand the linker the archives instead.
set -eu
file=$(realpath -m "${1:?usage: $0 FILE}")
cd "$(dirname "$0")/.."
target=${CARGO_TARGET_DIR:-target}
scripts=$(realpath -m "$target/static-libraries")

mkdir -p "$scripts"
for pair in elf:libelf z:zlib; do
    archives=$(pkg-config --static --libs-only-l "${pair#*:}" | sed -E 's/-l([^ ]+)/-l:lib\1.a/g')
    echo "GROUP($archives)" >"$scripts/lib${pair%:*}.so"
done

cargo rustc --release -p racewatch --bin racewatch -- -C target-feature=+crt-static -L "native=$scripts"
if readelf --dynamic "$target/release/racewatch" | grep NEEDED >&2; then
    echo "The binary still needs these shared libraries: add them to the list in $0." >&2
    exit 1
fi
install -D --strip "$target/release/racewatch" "$file"
