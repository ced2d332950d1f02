#!/bin/sh
# Packs a racewatch binary, the service and the manuals into FOLDER/racewatch_VERSION_amd64.deb.
set -eu
umask 022
binary=$(realpath "${1:?usage: $0 RACEWATCH FOLDER}")
folder=$(realpath "${2:?usage: $0 RACEWATCH FOLDER}")
cd "$(dirname "$0")/.."

work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
trap 'exit 130' HUP INT TERM
root=$work/debian/racewatch
share=$root/usr/share
doc=$share/doc/racewatch

version=$("$binary" --version | cut -d ' ' -f 2)
# Debian demands an address. Whoever distributes the package gives theirs.
maintainer="${DEBFULLNAME:-racewatch} <${DEBEMAIL:-racewatch@example.invalid}>"
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

put() { install -D -m 644 "$@"; }

install -D "$binary" "$root/usr/bin/racewatch"
strip --remove-section=.comment "$root/usr/bin/racewatch"
put racewatch.toml -t "$root/etc/racewatch"
put systemd/racewatch.service -t "$root/lib/systemd/system"
put systemd/sysusers.conf "$root/usr/lib/sysusers.d/racewatch.conf"
put systemd/prevent.conf prometheus/alerts.yml grafana/dashboard.json -t "$share/racewatch"
put ../docs/* debian/copyright -t "$doc"
put debian/lintian-overrides "$share/lintian/overrides/racewatch"

"$binary" manuals "$work"
put "$work"/man/*.1 -t "$share/man/man1"
put "$work/completions/racewatch.bash" "$share/bash-completion/completions/racewatch"
put "$work/completions/_racewatch" -t "$share/zsh/vendor-completions"
put "$work/completions/racewatch.fish" -t "$share/fish/vendor_completions.d"
printf 'racewatch (%s) unstable; urgency=medium\n\n  * Built from the source tree.\n\n -- %s  %s\n' \
    "$version" "$maintainer" "$(date -Rud "@$SOURCE_DATE_EPOCH")" >"$work/debian/changelog"
put "$work/debian/changelog" -t "$doc"
gzip -9n "$doc/changelog" "$share"/man/man1/*

install -D debian/postinst debian/prerm debian/postrm -t "$root/DEBIAN"
echo /etc/racewatch/racewatch.toml >"$root/DEBIAN/conffiles"
printf 'Source: racewatch\nMaintainer: %s\n\n' "$maintainer" | cat - debian/control >"$work/debian/control"
cd "$work"
dpkg-shlibdeps "$root/usr/bin/racewatch"
dpkg-gencontrol -P"$root"
(cd "$root" && find lib usr -type f -print0 | sort -z | xargs -0 md5sum >DEBIAN/md5sums)
dpkg-deb --root-owner-group --build "$root" "$folder"
