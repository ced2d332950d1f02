"""One rule for every tool: does what it said reach the marked lines?"""

import statistics
from dataclasses import dataclass

from .programs import LOCK_BUGS, NAMES, Place, Program


@dataclass(frozen=True)
class Alarm:
    """A finding of any tool. Every report of ThreadSanitizer and Helgrind counts as confirmed."""

    stacks: list[set[Place]]  # one for each thread
    confirmed: bool
    seconds: float
    kind: str = ""  # as racewatch's reports spell it


@dataclass(frozen=True)
class Score:
    buggy: bool
    seconds: float | None  # to a right finding; None if there was none
    confirmed: bool
    named: bool  # a right finding is of the program's own kind
    false_alarm: bool
    noisy: bool  # a wrong finding that is only suspected

    def __str__(self) -> str:
        if self.seconds is None:
            words = ["**missed**"] * self.buggy
        else:
            words = [f"{'confirmed' if self.confirmed else 'suspected'} in {self.seconds:.1f} s"]
        return ", ".join(words + ["**false alarm**"] * self.false_alarm + ["noisy"] * self.noisy) or "quiet"


def score(program: Program, alarms: list[Alarm]) -> Score:
    marks = program.marks()
    reach = [(alarm, sum(bool(stack & marks) for stack in alarm.stacks)) for alarm in alarms]
    needed = 1 if program.kind in LOCK_BUGS else 2
    # A peer may have forgotten the earlier access's stack; the one that it has is then enough.
    right = [alarm for alarm, marked in reach if marked >= needed or marked == len(alarm.stacks) == 1]
    wrong = [alarm for alarm, marked in reach if marked == 0]
    confirmed = [alarm for alarm in right if alarm.confirmed]
    return Score(
        buggy=program.buggy,
        seconds=min((alarm.seconds for alarm in confirmed or right), default=None),
        confirmed=bool(confirmed),
        named=any(alarm.kind in NAMES.get(program.kind, ()) for alarm in right),
        false_alarm=any(alarm.confirmed for alarm in wrong),
        noisy=any(not alarm.confirmed for alarm in wrong),
    )


@dataclass(frozen=True)
class Totals:
    scores: list[Score]

    HEADINGS = ("bugs found", "confirmed", "named", "false alarms", "noisy", "median time")

    @property
    def bugs(self) -> int:
        return sum(each.buggy for each in self.scores)

    @property
    def times(self) -> list[float]:
        return [each.seconds for each in self.scores if each.seconds is not None]

    @property
    def confirmed(self) -> int:
        return sum(each.confirmed for each in self.scores)

    def cells(self) -> list[str]:
        return [
            f"{len(self.times)} of {self.bugs}",
            f"{self.confirmed} of {self.bugs}",
            f"{sum(each.named for each in self.scores)} of {self.bugs}",
            f"{sum(each.false_alarm for each in self.scores)} of {len(self.scores)}",
            f"{sum(each.noisy for each in self.scores)} of {len(self.scores)}",
            f"{statistics.median(self.times):.1f} s" if self.times else "-",
        ]
