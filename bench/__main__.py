"""Reproduce the figures in the docs. Results print as Markdown tables.

detection  recall, false alarms, time to a finding and slowdown, beside ThreadSanitizer and Helgrind
budgets    recall against budget, as a table and a plot
overhead   how much longer real programs take when they are watched, as root
wounding   how much more often racy programs fail when they are watched
latency    memcached's p99 latency, watched against unwatched
bystander  what a process loses while another is watched; patterns choose between syscalls and switches
guards     what a guard costs: one pass, against a mutex, the pause to install, and on memcached
daemon     what the daemon costs, as root; patterns choose among idle, crowd, scrapes, restarts and kills
hive       how much sooner a fleet finds a cold race, and the server under load, as root
expose     how soon rare bugs fail, beside repetition under stress and ThreadSanitizer
all        each of the above in turn
real       what is found in real programs, all at once for --minutes, as root
soak       the daemon over services that keep restarting, for --minutes, as root

racewatch is run through sudo when the caller is not root.
"""

import argparse
import math
import os
import sys
import tempfile
from pathlib import Path

from . import CHECKOUT, Failure, budgets, bystander, daemon, detection, expose, guards, hive, latency, overhead, real
from . import soak, wounding
from .options import TOOLS, Options

PARTS = {
    "detection": detection.run,
    "budgets": budgets.run,
    "overhead": overhead.run,
    "wounding": wounding.run,
    "latency": latency.run,
    "bystander": bystander.run,
    "guards": guards.run,
    "daemon": daemon.run,
    "hive": hive.run,
    "expose": expose.run,
}
LONG_PARTS = {"real": real.run, "soak": soak.run}
NEED_ROOT = {"overhead", "daemon", "hive", "real", "soak"}


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a number above 0")
    return float(text)


def count(text: str) -> int:
    positive(text)
    return int(text)


def percent(text: str) -> float:
    return positive(text.removesuffix("%"))


def parts(text: str) -> list[str]:
    names = list(PARTS) if text == "all" else text.split(",")
    for name in set(names) - {*PARTS, *LONG_PARTS}:
        raise argparse.ArgumentTypeError(f"there is no part {name!r}; --help lists them")
    return names


def parser() -> argparse.ArgumentParser:
    verbatim = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("python3 -m bench", description=__doc__, formatter_class=verbatim)
    add = parser.add_argument
    add("parts", type=parts, help="one of the above, or several with commas between them")
    add("patterns", nargs="*", default=["*"], help="globs on program names, such as 'race_*'")
    add("--binary", type=Path, default=CHECKOUT / "target/release/racewatch")
    add("--programs", type=Path, default=CHECKOUT / "tests/programs", metavar="DIR", help="default: tests/programs")
    add("--threads", type=count, help="default: each program's own")
    add("--seconds", type=count, default=30, help="longest wait for a finding (30)")
    add("--rate-seconds", type=count, default=3, help="length of a run that measures speed or failures (3)")
    add("--rounds", type=count, default=3, help="overhead, wounding: pairs of runs; expose, hive: tries (3)")
    add("--tools", nargs="+", choices=TOOLS, default=TOOLS, help="detection: whom to run (all)")
    add("--budgets", nargs="+", type=percent, default=[0.1, 0.25, 0.5, 1, 2], help="in percent (0.1 0.25 0.5 1 2)")
    add("--plot", type=Path, default=CHECKOUT / "docs/recall.svg", help="default: docs/recall.svg")
    add("--pairs", type=count, default=60, help="latency, bystander, guards: pairs of slices (60)")
    add("--slice-seconds", type=positive, default=0.5, help="length of a slice (0.5)")
    add("--settle-seconds", type=positive, default=0.4, help="from racewatch's start to the slice (0.4)")
    add("--minutes", type=count, default=60, help="real, soak: how long (60)")
    return parser


def main() -> None:
    arguments = vars(parser().parse_intermixed_args())
    names = arguments.pop("parts")
    if os.geteuid() != 0 and (privileged := NEED_ROOT.intersection(names)):
        sys.exit(f"bench: only root can run {', '.join(sorted(privileged))}; use sudo")
    try:
        with tempfile.TemporaryDirectory(prefix="racewatch-bench-") as scratch:
            options = Options(scratch=Path(scratch), **arguments)
            for name in names:
                (PARTS | LONG_PARTS)[name](options)
    except (Failure, OSError) as failure:
        sys.exit(f"bench: {failure}")
    except KeyboardInterrupt:
        sys.exit(130)


main()
