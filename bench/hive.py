"""The hive: how much sooner a fleet finds a race, and the server under the load of a large fleet.

It runs as root. Patterns choose among search, load and views. Every server listens on loopback or a private socket.
"""

import random
import re
import shutil
import statistics
import time
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path
from tempfile import mkdtemp

from . import Failure, daemon, tables
from .hive_load import load, views
from .hive_server import serve
from .options import Options
from .processes import background, build_load

HOSTS = 8
HANDLERS = 1024
BUDGET = "2%"


def hunt(options: Options, program: Path, chance: random.Random, has_hive: bool) -> list[float]:
    """Seconds from the start of each host's service until it confirms the race. With a hive, only the first host's.

    Hosts without a hive learn nothing from each other, so each has its race elsewhere, and is a run of its own.
    """
    folder = Path(mkdtemp(dir=options.scratch))
    with ExitStack() as running:
        hive = running.enter_context(serve(options, folder, str(folder / "hive.db"))) if has_hive else None
        programs = [Path(shutil.copy(program, folder / f"service-{n}")) for n in range(HOSTS)]
        for n, exe in enumerate(programs):
            settings = f"budget = '{BUDGET}'\nhost_budget = '{BUDGET}'\nscan_interval = '100ms'\n"
            if hive:
                settings += f"[hive]\nurl = 'http://127.0.0.1:{hive.port}'\ntoken_file = 'host'\nhost = 'h{n}'\n"
            running.enter_context(daemon.start(options, folder / f"h{n}", {"shop": exe}, settings))
        first = chance.randrange(HANDLERS)
        racy = [first if hive else (first + n * HANDLERS // HOSTS) % HANDLERS for n in range(HOSTS)]
        patience = options.seconds * (1 if hive else 4)
        began, found = time.monotonic(), dict[int, float]()
        for exe, handler in zip(programs, racy):
            running.enter_context(background([exe, str(handler)]))
        while len(found) < (1 if hive else HOSTS) and time.monotonic() - began < patience:
            time.sleep(0.05)
            for n in set(range(HOSTS)) - set(found):
                variables = re.findall(r'confirmed finding.* variable="(.+)"', (folder / f"h{n}.log").read_text())
                if any(not name.endswith(f"_{racy[n] // 32}_{racy[n] % 32}") for name in variables):
                    raise Failure(f"a false alarm among {variables}, with the race in handler {racy[n]}")
                found.update({n: time.monotonic() - began} if variables else {})
    times = [found.get(n, float("inf")) for n in range(HOSTS)]
    return [min(times)] if has_hive else times


def search(options: Options) -> None:
    """A fleet that finds nothing within --seconds counts as endless, and so does one host after four times that."""
    program, chance = build_load("handlers", options.scratch), random.Random()
    title = f"One race among {HANDLERS} handlers, at a budget of {BUDGET}"
    tables.heading(title, "hosts", "runs", "median", "all, in s")
    medians = []
    for name, has_hive, rounds in ("1", False, options.rounds), (f"{HOSTS}, with a hive", True, HOSTS * options.rounds):
        times = sorted(seconds for _ in range(rounds) for seconds in hunt(options, program, chance, has_hive))
        medians.append(statistics.median(times))
        tables.row(name, str(len(times)), f"{medians[-1]:.1f} s", " ".join(f"{seconds:.1f}" for seconds in times))
    print(f"\nThe fleet is {medians[0] / medians[1]:.1f} times sooner.")


def run(options: Options) -> None:
    for case in search, load, views:
        if any(fnmatch(case.__name__, pattern) for pattern in options.patterns):
            case(options)
