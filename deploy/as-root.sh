#!/bin/sh
# Runs a command as root. The live tests compile their fixtures, so the caller's compilers stay within reach.
set -eu

if [ "$(id -u)" -eq 0 ]; then
    exec "$@"
fi
if ! command -v sudo >/dev/null; then
    echo "$1 needs root and sudo is not installed: run this again as root" >&2
    exit 1
fi
exec sudo env PATH="$PATH" RUSTUP_HOME="${RUSTUP_HOME:-$HOME/.rustup}" "$@"
