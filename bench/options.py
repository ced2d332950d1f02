"""The settings of one benchmark run, as the command line gives them."""

from dataclasses import dataclass
from pathlib import Path

TOOLS = ["racewatch", "tsan", "helgrind"]


@dataclass(frozen=True)
class Options:
    scratch: Path
    patterns: list[str]
    binary: Path
    programs: Path
    threads: int | None
    seconds: int
    rate_seconds: int
    rounds: int
    tools: list[str]
    budgets: list[float]
    plot: Path
    pairs: int
    slice_seconds: float
    settle_seconds: float
    minutes: int
