"""Recall, false alarms, time to a finding and slowdown of each tool, on the same programs in the same run."""

import statistics

from . import monitor, peers, programs, tables
from .options import Options
from .programs import Program, Tally
from .scoring import Score, Totals


def trial(tool: str, program: Program, options: Options) -> tuple[Score, Tally] | None:
    """None if the tool does not support the program's language."""
    if tool == "racewatch":
        return monitor.search(program, options), monitor.watched(program, options)
    peer = peers.PEERS[tool]
    return peers.trial(peer, program, options) if program.source.suffix in peer.flags else None


def run(options: Options) -> None:
    chosen = programs.choose(options, programs.BUGGY | programs.CORRECT)
    scores: dict[str, list[Score]] = {tool: [] for tool in options.tools}
    slowdowns: dict[str, list[float]] = {tool: [] for tool in options.tools}
    tables.heading(f"Outcome within {options.seconds} s, and slowdown", "program", *scores)
    for program in chosen:
        plain = programs.unwatched(program, options)
        cells = []
        for tool in scores:
            outcome = trial(tool, program, options)
            if outcome is None:
                cells.append("not supported")
                continue
            score, tally = outcome
            scores[tool].append(score)
            slowdowns[tool].append(plain.rate / tally.rate if tally.ops else float("inf"))
            cells.append(f"{score}; {slowdowns[tool][-1]:.2f}x")
        tables.row(program.name, *cells)

    tables.heading("Each tool, on the programs that it supports", "tool", *Totals.HEADINGS, "median slowdown")
    for tool in filter(scores.get, scores):
        tables.row(tool, *Totals(scores[tool]).cells(), f"{statistics.median(slowdowns[tool]):.2f}x")
