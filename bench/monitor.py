"""Running racewatch and reading its report."""

import json
import subprocess
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

from . import CHECKOUT, Failure
from .options import Options
from .programs import Place, Program, Tally, serving
from .scoring import Alarm, Score, score

Json = dict[str, Any]


class Watch:
    """One `racewatch attach`. It may belong to root, so it gets no signal: it ends with its time or its target."""

    def __init__(self, options: Options, pid: int, seconds: int, *flags: str) -> None:
        if not options.binary.is_file():
            raise Failure(f"there is no {options.binary}; run `make build`, or give --binary")
        self.seconds = seconds
        self.path = options.scratch / "report.json"
        self.path.unlink(missing_ok=True)
        attach = [str(options.binary.resolve()), "attach", str(pid), "--duration", f"{seconds}s", *flags]
        command = [str(CHECKOUT / "deploy/as-root.sh"), *attach, "--format", "json", "--output", str(self.path)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def is_running(self, patience: float) -> bool:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(patience)
        return self.process.returncode is None

    def report(self) -> Json:
        """Wait for the end."""
        try:
            said, _ = self.process.communicate(timeout=self.seconds + 60)
        except subprocess.TimeoutExpired:
            raise Failure(f"racewatch (process {self.process.pid}) runs on a minute after its --duration") from None
        if self.process.returncode not in (0, 66):
            raise Failure(f"racewatch exited with {self.process.returncode}:\n{said}")
        report: Json = json.loads(self.path.read_text())
        return report


def alarm(finding: Json, ended: float) -> Alarm:
    """A confirmed finding ends the run, so its time is the whole run's, with start-up and symbolising."""
    stacks: dict[int, set[Place]] = defaultdict(set)
    for event in finding["events"]:
        located = (frame for frame in event["stack"] if frame["file"])
        stacks[event["thread"]] |= {(Path(frame["file"]).name, frame["line"]) for frame in located}
    confirmed = finding["verdict"] == "confirmed"
    return Alarm(list(stacks.values()), confirmed, ended if confirmed else finding["first_seen_ms"] / 1000, finding["kind"])


def search(program: Program, options: Options, *flags: str) -> Score:
    """Watch a fresh run until something is confirmed."""
    with serving([program.build(options.scratch)], options) as service:
        report = Watch(options, service.process.pid, options.seconds, "--until", "any", *flags).report()
        ended = service.stop().seconds
    return score(program, [alarm(finding, ended) for finding in report["findings"] if finding["verdict"] != "benign"])


def watched(program: Program, options: Options) -> Tally:
    """What a fresh run gets done while it is watched from start to end."""
    with serving([program.build(options.scratch)], options) as service:
        Watch(options, service.process.pid, options.rate_seconds).report()
        return service.stop()
