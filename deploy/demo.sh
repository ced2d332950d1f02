#!/bin/sh
# Starts a small racy service, attaches the given racewatch binary to it, and shows the finding.
set -eu
racewatch=${1:?usage: $0 RACEWATCH}
deploy=$(cd "$(dirname "$0")" && pwd)

folder=$(mktemp -d)
shop=
trap '[ -z "$shop" ] || kill "$shop" 2>/dev/null || true; rm -r "$folder"' EXIT
trap 'exit 130' HUP INT TERM

cc -O2 -g -pthread "$deploy/demo/shop.c" -o "$folder/shop"
"$deploy/as-root.sh" true # any password prompt comes before the shop starts
"$folder/shop" &
shop=$!

echo "deploy/demo/shop.c is running as process $shop: optimised, unmodified, and with one bug."
echo "\$ racewatch attach $shop --until any --duration 30s"
echo
status=0
"$deploy/as-root.sh" "$racewatch" attach "$shop" --until any --duration 30s || status=$?
if [ "$status" -ne 66 ]; then
    echo "The demo confirmed no race (exit $status). \`sudo $racewatch doctor\` says what this host lacks." >&2
    exit 1
fi
