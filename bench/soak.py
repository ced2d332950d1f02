"""The daemon over real services that keep restarting: whether it grows, harms one, or pages.

It runs as root, and selects only copies that lie in the scratch folder. Each life of a service checks its own work.
"""

import gzip
import json
import os
import random
import shutil
import socket
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from . import Failure, daemon, servers, tables
from .options import Options
from .processes import background, build_load, output

READINGS = 12


def cache_life(memcached: Path, seconds: int) -> bool:
    with servers.memcached(memcached) as (server, port):
        return all([round_trips(port) for _ in range(10 * seconds)]) and server.poll() is None


def round_trips(port: int) -> bool:
    """Stores and fetches some values over a connection of its own, and then rests."""
    values = {b"%d" % random.randrange(10_000): random.randbytes(50).hex().encode() for _ in range(20)}
    asked = b"".join(b"set %s 0 0 100\r\n%s\r\nget %s\r\n" % (key, value, key) for key, value in values.items())
    with socket.create_connection((servers.LOOPBACK, port)) as client, client.makefile("rb") as answers:
        client.sendall(asked + b"quit\r\n")
        answered = answers.read()
    time.sleep(0.1)
    return answered == b"".join(b"STORED\r\nVALUE %s 0 100\r\n%s\r\nEND\r\n" % pair for pair in values.items())


def packer_life(pigz: Path, seconds: int) -> bool:
    packed, pieces = pigz.with_suffix(".gz"), [random.randbytes(10_000).hex().encode() for _ in range(10 * seconds)]
    with packed.open("wb") as out, subprocess.Popen([pigz, "-p", "4"], stdin=subprocess.PIPE, stdout=out) as packer:
        assert packer.stdin
        for piece in pieces:
            packer.stdin.write(piece)
            time.sleep(0.1)
    return packer.returncode == 0 and gzip.decompress(packed.read_bytes()) == b"".join(pieces)


def churn_life(churn: Path, seconds: int) -> bool:
    return subprocess.run([churn, str(seconds)]).returncode == 0


def lives(life: Callable[[Path, int], bool], original: Path, exe: Path, end: float) -> list[bool]:
    """Whether each went well. Every fifth runs a new file, as after an upgrade."""
    results: list[bool] = []
    while (left := int(end - time.monotonic())) > 0:
        if len(results) % 5 == 0:
            exe.unlink(missing_ok=True)
            shutil.copy(original, exe)
        results.append(life(exe, min(left, random.randint(5, 60))))
    return results


def reading(running: daemon.Daemon) -> list[str]:
    """Of the daemon, and of all its processes together. One that ends meanwhile is left out."""
    sizes = []
    for pid in running.family():
        with suppress(OSError, IndexError):
            sizes.append((daemon.megabytes(pid, "Pss"), len(os.listdir(f"/proc/{pid}/fd"))))
    memory, descriptors = zip(*sizes)
    return [f"{memory[0]:.1f}, {sum(memory):.1f} MB", f"{descriptors[0]}, {sum(descriptors)}", str(running.series())]


def installed(name: str) -> Path:
    if not (path := shutil.which(name)):
        raise Failure(f"there is no {name}; run `deploy/install-deps.sh bench`")
    return Path(path)


def run(options: Options) -> None:
    services = {
        "cache": (cache_life, installed("memcached")),
        "packer": (packer_life, installed("pigz")),
        "forker": (churn_life, build_load("churn", options.scratch)),
    }
    state, end = options.scratch / "soak", time.monotonic() + 60 * options.minutes
    exes = {name: options.scratch / name for name in services}
    with daemon.start(options, state, exes) as running, ThreadPoolExecutor(len(services)) as pool:
        work = {name: pool.submit(lives, *service, exes[name], end) for name, service in services.items()}
        tables.heading("The daemon, and with its workers", "minutes", "PSS", "descriptors", "series")
        for count in range(1, READINGS + 1):
            time.sleep((60 * options.minutes - 5) / READINGS)
            tables.row(f"{options.minutes * count / READINGS:.0f}", *reading(running))
    findings = json.loads(output([options.binary, "findings", "export", "--state-dir", state]))["findings"]
    tables.heading("The services", "service", "lives", "harmed", "confirmed", "suspected")
    for name, results in work.items():
        verdicts = [finding["verdict"] for finding in findings if finding["service"] == name]
        counts = len(results.result()), results.result().count(False), *map(verdicts.count, ("confirmed", "suspected"))
        tables.row(name, *map(str, counts))
    for finding in findings:
        if finding["verdict"] == "confirmed":
            print(output([options.binary, "findings", "show", finding["id"], "--state-dir", state]))
