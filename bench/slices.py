"""Comparing watched with unwatched on a noisy machine: many short pairs of slices, each pair in alternating order.

Each watched slice has a racewatch of its own, so it sees the start of a search, after `--settle-seconds`.
"""

import math
import statistics
import time

from . import Failure
from .monitor import Watch
from .options import Options
from .processes import Command, output

HEADINGS = ("unwatched", "watched", "change ± standard error", "pairs", "watches per slice")


def compare(load: Command, target: int, options: Options) -> list[str]:
    """The cells under HEADINGS. `load SECONDS` prints one positive number; `target` is the process to watch."""
    if options.pairs < 2:
        raise Failure("a standard error needs --pairs 2 or more")
    lifetime = math.ceil(options.settle_seconds + options.slice_seconds + 0.05)
    plain, watched, watches = [], [], []

    def measure() -> float:
        time.sleep(options.settle_seconds)
        return float(output([*load, str(options.slice_seconds)]))

    def plain_slice() -> None:
        plain.append(measure())

    def watched_slice() -> None:
        watch = Watch(options, target, lifetime)
        watched.append(measure())
        watches.append(watch.report()["coverage"]["watches"])

    measure()  # warms up
    for pair in range(options.pairs):
        for take in (plain_slice, watched_slice) if pair % 2 else (watched_slice, plain_slice):
            take()
    changes = [math.log(after / before) for before, after in zip(plain, watched)]
    error = statistics.stdev(changes) / math.sqrt(len(changes))
    return [
        f"{statistics.median(plain):,.0f}",
        f"{statistics.median(watched):,.0f}",
        f"{math.expm1(statistics.fmean(changes)):+.2%} ± {error:.2%}",
        str(options.pairs),
        f"{statistics.fmean(watches):.0f}",
    ]
