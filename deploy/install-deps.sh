#!/bin/sh
# Installs what Debian or Ubuntu lacks to build, test or benchmark racewatch, and touches nothing that is there.
set -eu
cd "$(dirname "$0")/.."

for_build="build-essential clang libelf-dev zlib1g-dev pkg-config"
for_test="$for_build golang-go dwz gcc-multilib memcached libmemcached-tools python3 mypy"
# What these recommend is large, and includes further services.
lean="lld mold musl-tools cmake gdb chromium python3-jsonschema curl openssl procps systemd"
lean="$lean prometheus prometheus-alertmanager"
case "${1:-}" in
build) wanted=$for_build ;;
test) wanted=$for_test ;;
bench) wanted="$for_test valgrind pigz pbzip2 zstd rocksdb-tools sysbench redis-server mariadb-server" ;;
kernels) wanted="$for_build qemu-system-x86 busybox-static cpio" ;;
*)
    echo "usage: $0 build|test|bench|kernels" >&2
    exit 2
    ;;
esac
oldest_rust=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Install Rust $oldest_rust or later and the equivalents of: $wanted" >&2
    echo "Then run \`cargo build --release\`." >&2
    exit 1
fi

recommends=true
install_missing() {
    for package; do
        shift
        dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || set -- "$@" "$package"
    done
    [ $# -gt 0 ] || return 0
    echo "Installing $*"
    # These would start as services, some beyond loopback. The tests and benchmarks start their own.
    for package; do
        case $package in
        prometheus* | memcached | redis-server | mariadb-server)
            [ ! -d /run/systemd/system ] || deploy/as-root.sh systemctl mask "$(echo "$package" | sed 's/^mariadb.*/mariadb/')"
            ;;
        esac
    done
    deploy/as-root.sh apt-get update -q
    deploy/as-root.sh env DEBIAN_FRONTEND=noninteractive apt-get install -qy -o "APT::Install-Recommends=$recommends" "$@"
}

# The tests need its programs and start servers of their own, so no cluster is made and no service is started.
install_postgresql() (
    setting=/etc/postgresql-common/createcluster.d/racewatch.conf
    systemd() { [ ! -d /run/systemd/system ] || deploy/as-root.sh systemctl "$1" --runtime postgresql; }
    trap 'deploy/as-root.sh rm -f "$setting"; systemd unmask' EXIT
    deploy/as-root.sh mkdir -p "${setting%/*}"
    echo "create_main_cluster = false" | deploy/as-root.sh tee "$setting" >/dev/null
    systemd mask
    install_missing postgresql
)

# shellcheck disable=SC2086 # a list of words
install_missing $wanted
if [ "$1" = test ] || [ "$1" = bench ]; then
    recommends=false
    # shellcheck disable=SC2086
    install_missing $lean
    ls /usr/lib/postgresql/*/bin/initdb >/dev/null 2>&1 || install_postgresql
    recommends=true
fi

rust=$(rustc --version 2>/dev/null | cut -d ' ' -f 2)
if dpkg --compare-versions "${rust:-0}" lt "$oldest_rust"; then
    echo "Installing Rust through rustup: racewatch needs $oldest_rust or later, and found ${rust:-none}"
    if command -v rustup >/dev/null; then
        rustup toolchain install stable
        rustup override set stable # for this checkout only
    else
        install_missing curl ca-certificates
        installer=$(curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs)
        printf '%s\n' "$installer" | sh -s -- -y --no-modify-path
    fi
fi
