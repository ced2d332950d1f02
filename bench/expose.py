"""How soon rare bugs fail under `racewatch expose`, beside plain repetition and ThreadSanitizer."""

import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

from . import CHECKOUT, Failure
from .options import Options
from .peers import PEERS
from .processes import Command, background, output
from .programs import COMPILERS, Program
from .tables import heading, row

PROGRAMS = CHECKOUT / "tests/expose/programs"
RUNS = 20
REPLAYS = 10
PLAIN_RUNS = 1000
STRESSED_RUNS = 200
HANG_SECONDS = 5
FIXES = {".c": ["-DFIXED"], ".cpp": ["-DFIXED"], ".rs": ["--cfg", "fixed"], ".go": ["-ldflags=-X main.fixed=1"]}
QUIET = {**os.environ, "RUST_BACKTRACE": "0", "TSAN_OPTIONS": "atexit_sleep_ms=0", "GORACE": "atexit_sleep_ms=0"}


@dataclass(frozen=True)
class Exposure:
    run: int | None  # the first that failed
    seconds: float
    replayed: int
    passes_fixed: bool


def build(source: Path, scratch: Path, variant: str, flags: list[str]) -> Path:
    own = Program(source).header("flags").split()
    compiler = [word for word in COMPILERS[source.suffix].split() if word != "-O" or not own]
    binary = scratch / f"{source.stem}.{variant}"
    output([*compiler, *own, *flags, "-o", binary, source])
    return binary


def finish(command: Command, seconds: float = HANG_SECONDS) -> tuple[int, str]:
    """The exit status, -1 for a hang, and what went to stderr."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=seconds, env=QUIET)
    except subprocess.TimeoutExpired:
        return -1, ""
    return done.returncode, done.stderr


def failures(binary: Path, runs: int) -> int:
    return sum(finish([binary])[0] != 0 for _ in range(runs))


@contextmanager
def stress() -> Iterator[None]:
    """Two busy loops for each CPU."""
    with ExitStack() as stack:
        for _ in range(2 * len(os.sched_getaffinity(0))):
            stack.enter_context(background([sys.executable, "-c", "while True: pass"]))
        yield


def sanitise(source: Path, scratch: Path) -> str:
    tsan = PEERS["tsan"]
    if source.suffix not in tsan.flags:
        return "n/a"
    binary = build(source, scratch, "tsan", [tsan.flags[source.suffix]])
    said = (finish([*tsan.launcher, binary])[1] for _ in range(RUNS))
    return "reports" if any("WARNING: ThreadSanitizer" in text or "DATA RACE" in text for text in said) else "silent"


def expose(binary: Path, fixed: Path, seed: int, options: Options) -> Exposure:
    report, schedule = options.scratch / "expose.json", options.scratch / "expose.schedule"
    flags: Command = [f"--runs={RUNS}", f"--seed={seed}", "--format=json", "-o", report, "--schedule", schedule]
    began = time.monotonic()
    status, said = finish([options.binary, "expose", *flags, "--", binary], 600)
    seconds = time.monotonic() - began
    if status not in (0, 66):
        raise Failure(f"expose exited with {status} on {binary.name}:\n{said}")
    failure = json.loads(report.read_text())["expose"]["failure"]
    if failure is None:
        return Exposure(None, seconds, 0, False)
    replay: Command = [options.binary, "replay", schedule]
    replayed = sum(finish(replay, 60)[0] == 66 for _ in range(REPLAYS))
    return Exposure(failure["run"], seconds, replayed, finish([*replay, "--", fixed], 60)[0] == 0)


def run(options: Options) -> None:
    sources = [path for path in sorted(PROGRAMS.rglob("*")) if path.suffix in COMPILERS]
    sources = [path for path in sources if any(fnmatch(path.stem, glob) for glob in options.patterns)]
    if not sources:
        raise Failure(f"no program in {PROGRAMS} matches {options.patterns}")
    columns = [f"fails in {PLAIN_RUNS} plain runs", f"in {STRESSED_RUNS} under stress", "ThreadSanitizer"]
    columns += ["expose: first failing run, by seed", "seconds", f"worst of {REPLAYS} replays", "passes when fixed"]
    heading("Rare bugs in one-shot programs", "program", *columns)
    exposures: list[Exposure] = []
    for source in sources:
        binary = build(source, options.scratch, "plain", [])
        fixed = build(source, options.scratch, "fixed", FIXES[source.suffix])
        plain = failures(binary, PLAIN_RUNS)
        with stress():
            stressed = failures(binary, STRESSED_RUNS)
        tries = [expose(binary, fixed, seed, options) for seed in range(options.rounds)]
        failed = [each for each in tries if each.run]
        exposures += tries if plain == 0 else []
        row(
            str(source.relative_to(PROGRAMS)),
            str(plain),
            str(stressed),
            sanitise(source, options.scratch) if "tsan" in options.tools else "",
            ", ".join(str(each.run or "none") for each in tries),
            f"{statistics.median(each.seconds for each in tries):.1f}",
            str(min((each.replayed for each in failed), default="")),
            f"{sum(each.passes_fixed for each in failed)} of {len(failed)}",
        )
    found = sum(each.run is not None for each in exposures)
    print(f"\nOn the programs that never failed plainly, {found} of {len(exposures)} tries failed within {RUNS} runs.")
