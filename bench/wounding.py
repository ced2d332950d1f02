"""How much more often a racy program fails when it is watched."""

import statistics

from . import monitor, programs, tables
from .options import Options
from .programs import Tally


def failures_per_million(tallies: list[Tally]) -> float:
    return 1e6 * sum(tally.failures for tally in tallies) / max(1, sum(tally.ops for tally in tallies))


def run(options: Options) -> None:
    chosen = programs.choose(options, set(programs.MEMORY_BUGS))
    ratios = []
    tables.heading("Failures per million operations (and in all)", "program", "unwatched", "watched", "ratio")
    for program in chosen:
        plain, watched = [], []
        for _ in range(options.rounds):
            plain.append(programs.unwatched(program, options))
            watched.append(monitor.watched(program, options))
        ratio = "-"
        if any(tally.failures for tally in plain):
            ratios.append(failures_per_million(watched) / failures_per_million(plain))
            ratio = f"{ratios[-1]:.2f}"
        cells = (f"{failures_per_million(runs):.1f} ({sum(run.failures for run in runs)})" for runs in (plain, watched))
        tables.row(program.name, *cells, ratio)
    median = f"**{statistics.median(ratios):.2f}**" if ratios else "-"
    tables.row(f"median of the {len(ratios)} that fail unwatched", "", "", median)
