#!/bin/sh
# Boots Debian's kernels under QEMU, with no network and no disk, and runs guest.sh in each.
# usage: run.sh RACEWATCH FOLDER [PACKAGE...]    FOLDER keeps the downloads and the logs.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
racewatch=$(realpath "$1")
mkdir -p "$2"
cd "$2"
shift 2
[ $# -gt 0 ] || set -- linux-image-cloud-amd64 linux-image-6.12-cloud-amd64

rm -rf root
mkdir -p root/bin root/dev root/proc root/sys root/tmp
cp "$here/guest.sh" root/init
cp "$(command -v busybox)" "$(command -v setpriv)" root/bin
strip -o root/bin/racewatch "$racewatch"
for name in race_double_total deadlock_trade_items; do
    gcc -O2 -g -pthread "$here/../programs/$name.c" -o "root/bin/$name"
done
ldd root/bin/* 2>/dev/null | grep -o '[[:space:]]/[^ ]*' | sort -u | xargs cp --parents -t root
(cd root && find . | cpio --quiet -o -H newc) >initrd

failed=
for series; do
    package=$(apt-cache depends "$series" | sed -n 's/.*Depends: \(linux-image-[^ ]*\)/\1/p')
    if [ -z "$package" ]; then
        echo "apt knows no kernel by the name $series. Name Debian's metapackages, such as linux-image-cloud-amd64." >&2
        exit 1
    fi
    kernel=vmlinuz-${package#linux-image-}
    if [ ! -f "$kernel" ]; then
        apt-get download -q "$package"
        dpkg-deb --fsys-tarfile "$package"_*.deb | tar -x --strip-components=2 "./boot/$kernel"
        rm "$package"_*.deb
    fi
    timeout 900 qemu-system-x86_64 -nic none -accel tcg,thread=multi -cpu max -smp 3 -m 1024 -nographic -no-reboot \
        -kernel "$kernel" -initrd initrd -append "console=ttyS0 quiet panic=-1" </dev/null |
        tr -d '\r' | tee "$kernel.log" | grep --line-buffered -Eo '(Linux|passed|FAILED):.*' || true
    grep -q '^passed: all' "$kernel.log" || failed="$failed $PWD/$kernel.log"
done
if [ -n "$failed" ]; then
    echo "Some checks failed. See$failed" >&2
    exit 1
fi
