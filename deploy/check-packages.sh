#!/bin/sh
# Shows that the .deb, the static binary and `cargo install` of the last commit each find a race outside the checkout.
# Nothing is installed on this machine, and no service is started.
set -eu
deb=${1:?usage: $0 DEB STATIC}
static=${2:?usage: $0 DEB STATIC}
checkout=$(cd "$(dirname "$0")/.." && pwd)

# `cargo install` shares the compiled dependencies. It would also take the checkout's own crates for the commit's, and
# the next build would take the commit's for the checkout's, so those are removed before and after.
clean_own_crates() (
    cd "$checkout"
    # shellcheck disable=SC2046 # a list of words
    cargo clean --quiet --release $(sed -n 's/^name = "\(racewatch.*\)"/--package \1/p' monitor/*/Cargo.toml)
)

work=$(mktemp -d)
trap 'rm -r "$work"; clean_own_crates' EXIT
trap 'exit 130' HUP INT TERM

lintian --fail-on error,warning "$deb"
dpkg-deb --extract "$deb" "$work/deb"
install -D "$static" "$work/static/racewatch"
clean_own_crates
cargo install --locked --git "file://$checkout" --rev "$(git -C "$checkout" rev-parse HEAD)" --root "$work/cargo" \
    --target-dir "${CARGO_TARGET_DIR:-$checkout/target}" racewatch

cd "$work"
deb/usr/bin/racewatch daemon --config deb/etc/racewatch/racewatch.toml --check-config
sed "s|/usr/bin/racewatch|$work/deb&|" deb/lib/systemd/system/racewatch.service >racewatch.service
MANPATH=$work/deb/usr/share/man systemd-analyze verify ./racewatch.service
for binary in deb/usr/bin/racewatch static/racewatch cargo/bin/racewatch; do
    "$checkout/deploy/demo.sh" "$work/$binary" >report.txt
    echo "$binary: $(grep -m 1 '^confirmed' report.txt)"
done
