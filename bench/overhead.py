"""How much longer real programs take when they are watched.

The machine's speed drifts by more than racewatch costs. So a watched copy and a plain one do the same work in turns,
each stopped while the other runs, and racewatch stops and goes with its target. Stopping racewatch needs root.
"""

import math
import os
import select
import signal
import statistics
import time
from contextlib import ExitStack
from subprocess import Popen
from typing import Any

from . import Failure, tables, workloads
from .monitor import Watch
from .options import Options
from .workloads import Running, Workload

TURN_SECONDS = 0.05
WORK_SECONDS = 6
START_UP_SECONDS = 1


class Runner:
    """One copy, with the time that it has been let run."""

    def __init__(self, running: Running, stack: ExitStack) -> None:
        self.worker, self.seconds = running.worker, 0.0
        self.processes: set[Popen[Any]] = {running.target, running.worker}
        self.end = stack.enter_context(open(os.pidfd_open(self.worker.pid), "rb"))
        self.signal(signal.SIGSTOP)

    def signal(self, number: int) -> None:
        for process in self.processes:
            process.send_signal(number)

    def run_a_turn(self) -> None:
        self.seconds -= time.perf_counter()
        self.signal(signal.SIGCONT)
        select.select([self.end], [], [], TURN_SECONDS)
        self.signal(signal.SIGSTOP)
        self.seconds += time.perf_counter()


def slowdown(workload: Workload, options: Options, watched: int) -> float:
    """`watched` says which of the two copies that is."""
    with ExitStack() as stack:
        copies, runners = [], []
        for _ in range(2):
            copies.append(stack.enter_context(workloads.start(workload, options, WORK_SECONDS)))
            runners.append(Runner(copies[-1], stack))
        watch = Watch(options, copies[watched].target.pid, 3600)
        stack.callback(watch.process.send_signal, signal.SIGCONT)
        time.sleep(START_UP_SECONDS)
        runners[watched].processes.add(watch.process)
        runners[watched].signal(signal.SIGSTOP)
        while unfinished := [runner for runner in runners if runner.worker.poll() is None]:
            for runner in unfinished:
                runner.run_a_turn()
    if any(runner.worker.returncode for runner in runners) or not watch.report()["coverage"]["watches"]:
        raise Failure(f"{workload.name} failed, or was not watched")
    return runners[watched].seconds / runners[1 - watched].seconds - 1


def run(options: Options) -> None:
    tables.heading(f"Slowdown ± standard error, over {2 * options.rounds} rounds", "program", "slowdown")
    means, errors = [], []
    for workload in filter(lambda each: each.is_timeable, workloads.choose(options)):
        rounds = [slowdown(workload, options, count % 2) for count in range(2 * options.rounds)]
        means.append(statistics.fmean(rounds))
        errors.append(statistics.stdev(rounds) / math.sqrt(len(rounds)))
        tables.row(workload.name, f"{means[-1]:+.2%} ± {errors[-1]:.2%}")
    if means:
        tables.row("mean", f"**{statistics.fmean(means):+.2%} ± {math.hypot(*errors) / len(errors):.2%}**")
