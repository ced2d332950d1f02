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


PEERS = {
    # Stable Rust has no sanitizer. Older sanitizers abort when a newer kernel randomises addresses widely.
    "tsan": Peer(
        flags={".c": "-fsanitize=thread", ".cpp": "-fsanitize=thread", ".go": "-race"},
        launcher=["setarch", "-R"],
        race=r"WARNING: (?:ThreadSanitizer: data race|DATA RACE).*?\n={18}\n",
        access=r"(?:[Rr]ead|[Ww]rite) (?:of size \d+ )?at 0x.*?\n\n",
    ),
    # Helgrind knows only pthread synchronisation, which Go and Rust do not use.
    "helgrind": Peer(
        flags={".c": "", ".cpp": ""},
        launcher=["valgrind", "--tool=helgrind", "--fair-sched=yes", "--num-callers=30"],
        race=r"Possible data race.*?This conflicts with.*?\n==\d+== \n",
        access=r"(?:Possible data race|This conflicts with).*?\n==\d+== \n",
    ),
}


def stacks(peer: Peer, race: str) -> list[set[Place]]:
    places = (re.findall(r"([\w.+-]+\.\w+):(\d+)", access) for access in re.findall(peer.access, race, re.DOTALL))
    return [{(file, int(line)) for file, line in stack} for stack in places if stack]


def trial(peer: Peer, program: Program, options: Options) -> tuple[Score, Tally]:
    """Run until the bug is found and there is enough of a run to give a speed, or until the time is up."""
    binary = program.build(options.scratch, peer.flags[program.source.suffix])
    path = options.scratch / "peer.log"
    alarms: list[Alarm] = []
    with path.open("w") as log, serving([*peer.launcher, binary], options, log) as service:
        while service.age() < (options.rate_seconds if score(program, alarms).confirmed else options.seconds):
            time.sleep(0.1)
            races = re.findall(peer.race, path.read_text(errors="replace"), re.DOTALL)
            alarms += [Alarm(stacks(peer, race), True, service.age()) for race in races[len(alarms) :]]
        return score(program, alarms), service.stop()
