"""Running ThreadSanitizer (gcc's, and Go's race detector) and Helgrind, and reading their logs."""

import re
import time
from dataclasses import dataclass

from .options import Options
from .programs import Place, Program, Tally, serving
from .scoring import Alarm, Score, score


@dataclass(frozen=True)
class Peer:
    flags: dict[str, str]  # the compiler flag for each language that the tool supports
    launcher: list[str]
    race: str  # matches the text of one whole report
    access: str  # matches the stack of one access within it
    inversion: str  # matches the text of one whole report of a lock-order inversion


PEERS = {
    # Stable Rust has no sanitizer. Older sanitizers abort when a newer kernel randomises addresses widely.
    "tsan": Peer(
        flags={".c": "-fsanitize=thread", ".cpp": "-fsanitize=thread", ".go": "-race"},
        launcher=["setarch", "-R"],
        race=r"WARNING: (?:ThreadSanitizer: data race|DATA RACE).*?\n={18}\n",
        access=r"(?:[Rr]ead|[Ww]rite) (?:of size \d+ )?at 0x.*?\n\n",
        inversion=r"WARNING: ThreadSanitizer: lock-order-inversion.*?\n={18}\n",
    ),
    # Helgrind knows only pthread synchronisation, which Go and Rust do not use.
    "helgrind": Peer(
        flags={".c": "", ".cpp": ""},
        launcher=["valgrind", "--tool=helgrind", "--fair-sched=yes", "--num-callers=30"],
        race=r"Possible data race.*?This conflicts with.*?\n==\d+== \n",
        access=r"(?:Possible data race|This conflicts with).*?\n==\d+== \n",
        inversion=r"lock order \S+ before \S+ violated.*?followed by a later acquisition.*?\n==\d+== \n",
    ),
}


def places(text: str) -> set[Place]:
    return {(file, int(line)) for file, line in re.findall(r"([\w.+-]+\.\w+):(\d+)", text)}


def alarm(peer: Peer, report: str, seconds: float) -> Alarm:
    if re.match(peer.inversion, report, re.DOTALL):
        return Alarm([places(report)], True, seconds, "lock-order-inversion")
    stacks = map(places, re.findall(peer.access, report, re.DOTALL))
    return Alarm([stack for stack in stacks if stack], True, seconds, "data-race")


def trial(peer: Peer, program: Program, options: Options) -> tuple[Score, Tally]:
    """Run until the bug is found and there is enough of a run to give a speed, or until the time is up."""
    binary = program.build(options.scratch, peer.flags[program.source.suffix])
    path = options.scratch / "peer.log"
    alarms: list[Alarm] = []
    with path.open("w") as log, serving([*peer.launcher, binary], options, log) as service:
        while service.age() < (options.rate_seconds if score(program, alarms).confirmed else options.seconds):
            time.sleep(0.1)
            reports = re.findall(f"{peer.race}|{peer.inversion}", path.read_text(errors="replace"), re.DOTALL)
            alarms += [alarm(peer, report, service.age()) for report in reports[len(alarms) :]]
        return score(program, alarms), service.stop()
