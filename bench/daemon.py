"""What the daemon costs: idle, with 200 processes, with 10,000 stored findings, and over restarts and kills.

It runs as root, and selects only copies of bench/loads/idler.c and tests/programs that lie in the scratch folder.
"""

import http.client
import json
import os
import random
import re
import shutil
import sqlite3
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from . import CHECKOUT, Failure, tables
from .options import Options
from .processes import background, build_load, output

PROCESSES = 200
SERVICES = 8
FINDINGS = 10_000
SCRAPES = 200
RESTARTS = 1_000
KILLS = 40


@dataclass(frozen=True)
class Daemon:
    pid: int
    port: int

    def scrape(self) -> str:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request("GET", "/metrics")
            return connection.getresponse().read().decode()

    def total(self, pattern: str) -> float:
        """The sum of the series that start with a regular expression."""
        return sum(map(float, re.findall(rf"^{pattern}\S* (\S+)$", self.scrape(), re.MULTILINE)))

    def series(self) -> int:
        return sum(not line.startswith("#") for line in self.scrape().splitlines())

    def family(self) -> list[int]:
        """The daemon, its workers and their watchdogs."""
        family = [self.pid]
        for parent in family:
            found = subprocess.run(["pgrep", "-P", str(parent)], capture_output=True, text=True)
            family += map(int, found.stdout.split())
        return family


def until(what: str, holds: Callable[[], bool], pause: float = 0.002) -> None:
    deadline = time.monotonic() + 60
    while not holds():
        if time.monotonic() > deadline:
            raise Failure(f"this never happened: {what}")
        time.sleep(pause)


@contextmanager
def start(options: Options, state: Path, services: dict[str, Path], settings: str = "") -> Iterator[Daemon]:
    """The daemon gets SIGKILL at the end."""
    config, log = state.with_suffix(".toml"), state.with_suffix(".log")
    selection = "".join(f"[[service]]\nname = '{name}'\nexe = '{exe}'\n" for name, exe in services.items())
    config.write_text(f"listen = '127.0.0.1:0'\nstate_dir = '{state}'\n{settings}\n{selection}")
    with log.open("w") as stderr, background([options.binary, "daemon", "--config", config], stderr) as process:
        until(f"the daemon logs its address in {log}", lambda: " version=" in log.read_text())
        yield Daemon(process.pid, int(re.findall(r"address=127.0.0.1:(\d+)", log.read_text())[0]))


def cpu_seconds(pid: int) -> float:
    """The process's CPU clock, which takes in threads that have ended."""
    return time.clock_gettime(~pid << 3 | 2)


def megabytes(pid: int, field: str) -> float:
    return int(re.findall(rf"^{field}: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text(), re.M)[0]) * 1024 / 1e6


def measure(name: str, daemon: Daemon, seconds: int, scrape_every: int | None) -> None:
    family = daemon.family()
    before = [cpu_seconds(pid) for pid in family]
    for second in range(seconds):
        if scrape_every and second % scrape_every == 0:
            daemon.scrape()
        time.sleep(1)
    cpu = [100 * (cpu_seconds(pid) - then) / seconds for pid, then in zip(family, before)]
    memory = f"{megabytes(daemon.pid, 'Rss'):.1f} MB", f"{sum(megabytes(pid, 'Pss') for pid in family):.1f} MB"
    tables.row(name, f"{cpu[0]:.3f}%", f"{sum(cpu[1:]):.2f}%", *memory)


COSTS = "case", "daemon, of one core", "workers, of one core", "daemon's RSS", "PSS with the workers"


def idle(options: Options) -> None:
    tables.heading(f"The idle daemon, over {options.seconds} s", *COSTS)
    absent = {"absent": options.scratch / "absent"}
    with start(options, options.scratch / "idle", absent) as daemon:
        time.sleep(10)
        measure("a service that has no process", daemon, options.seconds, None)


def crowd(options: Options) -> None:
    tables.heading(f"{PROCESSES} watched processes, over {options.seconds} s", *COSTS)
    idler = build_load("idler", options.scratch)
    services = {f"s{n}": Path(shutil.copy(idler, options.scratch / f"s{n}")) for n in range(SERVICES)}
    with ExitStack() as running:
        for exe in list(services.values()) * (PROCESSES // SERVICES):
            running.enter_context(background([exe]))
        daemon = running.enter_context(start(options, options.scratch / "crowd", services))
        until("all are watched", lambda: daemon.total("racewatch_processes_watched") == PROCESSES, 0.5)
        time.sleep(5)
        measure(f"{SERVICES} services, scraped every 15 s", daemon, options.seconds, 15)


def scrapes(options: Options) -> None:
    state = options.scratch / "scrapes"
    state.mkdir()
    shutil.copy(CHECKOUT / "monitor/store/tests/fixtures/format-1.db", state / "racewatch.db")
    with closing(sqlite3.connect(state / "racewatch.db")) as database, database:
        row = database.execute("SELECT * FROM findings WHERE service = 'shop'").fetchone()
        database.execute("DELETE FROM findings")
        copies = [(row[0], f"{n:012x}", *row[2:]) for n in range(FINDINGS)]
        database.executemany("INSERT INTO findings VALUES (?, ?, ?, ?, ?, ?)", copies)
    with start(options, state, {"shop": options.scratch / "absent"}) as daemon:
        times = []
        for _ in range(SCRAPES):
            began = time.perf_counter()
            daemon.scrape()
            times.append(1000 * (time.perf_counter() - began))
        tables.heading(f"{SCRAPES} scrapes", "findings", "median", "slowest", "daemon's RSS")
        spread = f"{statistics.median(times):.1f} ms", f"{max(times):.1f} ms"
        tables.row(f"{daemon.total('racewatch_findings'):,.0f}", *spread, f"{megabytes(daemon.pid, 'Rss'):.1f} MB")


def restarts(options: Options) -> None:
    tables.heading("Restarts of a service", "restarts", "series", "descriptors: daemon, worker", "RSS: daemon, worker")
    idler = build_load("idler", options.scratch)
    with start(options, options.scratch / "restarts", {"shop": idler}, "scan_interval = '10ms'") as daemon:
        for count in range(1, RESTARTS + 1):
            with background([idler]):
                until("the process is selected", lambda: daemon.total("racewatch_processes{") == 1)
                if count in (RESTARTS // 10, RESTARTS // 2, RESTARTS):
                    time.sleep(2)
                    pids = daemon.family()[:2]
                    descriptors = ", ".join(str(len(os.listdir(f"/proc/{pid}/fd"))) for pid in pids)
                    memory = ", ".join(f"{megabytes(pid, 'Rss'):.1f} MB" for pid in pids)
                    tables.row(f"{count:,}", str(daemon.series()), descriptors, memory)
            until("the process is missed", lambda: daemon.total("racewatch_processes{") == 0)


def kills(options: Options) -> None:
    """Each life of the daemon knows the hung program by a new name, so each has a new finding to store."""
    state, hung, chance = options.scratch / "kills", options.scratch / "hung", random.Random(1)
    output(["gcc", "-O2", "-g", "-pthread", CHECKOUT / "tests/programs/deadlock_trade_items.c", "-o", hung])
    exported, lost = set(), set()
    with background([hung, "600"]):
        for name in map(str, range(KILLS)):
            with start(options, state, {name: hung}) as daemon:
                end = time.monotonic() + chance.uniform(0, 2)
                while time.monotonic() < end and name not in exported:
                    if daemon.total("racewatch_findings"):
                        exported.add(name)
            report = json.loads(output([options.binary, "findings", "export", "--state-dir", state]))
            lost |= exported - {finding["service"] for finding in report["findings"]}
    tables.heading("SIGKILL at a random moment, or as soon as a finding shows", "kills", "findings exported", "lost")
    tables.row(str(KILLS), str(len(exported)), str(len(lost)))


def run(options: Options) -> None:
    for case in idle, crowd, scrapes, restarts, kills:
        if any(fnmatch(case.__name__, pattern) for pattern in options.patterns):
            case(options)
