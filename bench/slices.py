"""Comparing watched with unwatched on a noisy machine: many short pairs of slices, each pair in alternating order.

Each watched slice has a racewatch of its own, so it sees the start of a search, after `--settle-seconds`.
"""

import math
import statistics
import time
from collections.abc import Callable

from . import Failure
from .monitor import Watch
from .options import Options
from .processes import Command, output

HEADINGS = ("unwatched", "watched", "change ± standard error", "pairs", "watches per slice")


def alternate(plain: Callable[[], float], changed: Callable[[], float], pairs: int) -> tuple[list[float], list[float]]:
    """What each measures, once in every pair."""
    if pairs < 2:
        raise Failure("a standard error needs --pairs 2 or more")
    results: dict[Callable[[], float], list[float]] = {plain: [], changed: []}
    plain()  # warms up
    for pair in range(pairs):
        for take in (plain, changed) if pair % 2 else (changed, plain):
            results[take].append(take())
    return results[plain], results[changed]


def change(plain: list[float], changed: list[float]) -> str:
    """The mean, with its standard error."""
    changes = [math.log(after / before) for before, after in zip(plain, changed)]
    return f"{math.expm1(statistics.fmean(changes)):+.2%} ± {statistics.stdev(changes) / math.sqrt(len(changes)):.2%}"


def compare(load: Command, target: int, options: Options) -> list[str]:
    """The cells under HEADINGS. `load SECONDS` prints one positive number; `target` is the process to watch."""
    lifetime = math.ceil(options.settle_seconds + options.slice_seconds + 0.05)
    watches = []

    def plain() -> float:
        time.sleep(options.settle_seconds)
        return float(output([*load, str(options.slice_seconds)]))

    def watched() -> float:
        watch, result = Watch(options, target, lifetime), plain()
        watches.append(watch.report()["coverage"]["watches"])
        return result

    results = alternate(plain, watched, options.pairs)
    medians = (f"{statistics.median(each):,.0f}" for each in results)
    return [*medians, change(*results), str(options.pairs), f"{statistics.fmean(watches):.0f}"]
