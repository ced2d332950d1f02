"""What racewatch finds in Debian's stripped programs under load, and how much of them it covers."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

from . import tables, workloads
from .monitor import Json, Watch
from .options import Options
from .workloads import Workload


def watch(workload: Workload, options: Options) -> tuple[Json, float]:
    """The report, and racewatch's peak memory in MB."""
    seconds, peak = 60 * options.minutes, 0.0
    options = replace(options, scratch=Path(mkdtemp(dir=options.scratch)))
    with workloads.start(workload, options, 3 * seconds) as running:
        watching = Watch(options, running.target.pid, seconds)
        while watching.is_running(patience=1):
            found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{watching.process.pid}/status").read_text())
            peak = int(found[1]) / 1024 if found else peak
        return watching.report(), peak


def run(options: Options) -> None:
    """All that are chosen run at once."""
    chosen = workloads.choose(options)
    with ThreadPoolExecutor(len(workloads.WORKLOADS)) as pool:
        results = dict(zip(chosen, pool.map(lambda workload: watch(workload, options), chosen)))
    columns = "seconds", "confirmed", "suspected", "sites", "candidates tested", "first watch", "cost", "memory"
    tables.heading("Real programs", "program", *columns)
    for workload, (report, peak) in results.items():
        coverage, verdicts = report["coverage"], [finding["verdict"] for finding in report["findings"]]
        counts = coverage["duration_ms"] // 1000, *map(verdicts.count, ("confirmed", "suspected")), coverage["sites"]
        tested = f"{coverage['candidates_tested']:,} of {coverage['candidates']:,}"
        costs = f"{coverage['first_watch_ms']} ms", f"{coverage['cost_percent']:.2f}%", f"{peak:.0f} MB"
        tables.row(workload.name, *(f"{count:,}" for count in counts), tested, *costs)
    tables.heading("Their findings", "program", "verdict", "kind", "first seen", "accesses")
    for workload, (report, _) in results.items():
        for finding in (each for each in report["findings"] if each["verdict"] != "benign"):
            frames = (event["stack"][0] for event in finding["events"])
            places = ", ".join(f"{Path(frame['module']).name}+{frame['address']}" for frame in frames)
            seen = f"{finding['first_seen_ms'] / 1000:.0f} s"
            tables.row(workload.name, finding["verdict"], finding["kind"], seen, places)
