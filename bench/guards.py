"""What guards cost: one pass, a contended program against its fix, the pause to install, and memcached."""

import json
import re
import socket
import statistics
from pathlib import Path

from . import CHECKOUT, Failure, servers, slices, tables
from .options import Options
from .processes import Command, background, build_load, output

RUNS = 9


def racewatch(options: Options) -> list[str | Path]:
    return [CHECKOUT / "deploy/as-root.sh", options.binary.resolve()]


def write_report(options: Options, binary: Path, updates: list[tuple[str, str]]) -> Path:
    """A report of a lost update between each load and store, which are given by their hexadecimal addresses."""
    build_id = output(["readelf", "-n", binary]).partition("Build ID: ")[2].split()[0]

    def event(thread: int, action: str, address: str) -> object:
        frame = {"module": str(binary), "build_id": build_id, "address": f"0x{address}"}
        return {"thread": thread, "action": action, "size": 8, "stack": [frame]}

    def finding(load: str, store: str) -> object:
        events = [event(1, "read", load), event(2, "write", store), event(1, "write", store)]
        evidence = {"reason": "", "count": 1, "first_seen_ms": 0}
        return dict(evidence, id=load, kind="atomicity-violation", verdict="confirmed", events=events)

    findings = [finding(load, store) for load, store in updates]
    path = options.scratch / f"{binary.name}.json"
    path.write_text(json.dumps({"schema": 1, "coverage": {}, "findings": findings}))
    return path


def medians(commands: list[Command]) -> list[float]:
    """Of the number that each command prints, run in turns."""
    rounds = [[float(output(command)) for command in commands] for _ in range(RUNS)]
    return [statistics.median(results) for results in zip(*rounds)]


def deposits(options: Options) -> None:
    plain, fixed = build_load("deposits", options.scratch), options.scratch / "fixed"
    output(["gcc", "-O2", "-pthread", "-DFIXED", CHECKOUT / "bench/loads/deposits.c", "-o", fixed])
    labels = {line.split()[-1]: line.split()[0] for line in output(["nm", plain]).splitlines()}
    report = write_report(options, plain, [(labels["first"], labels["last"])])
    guarded = [*racewatch(options), "run", "--budget", "0%", "--output", "/dev/null", "--guard", report, "--", plain]
    programs: list[Command] = [[plain], [fixed], guarded]
    seconds = str(options.slice_seconds)

    tables.heading("A guard against a mutex in the source", "measure", "unguarded", "mutex", "guard", "guard / mutex")
    for mode, threads in (("pass", 1), ("serve", 2), ("serve", 8), ("serve", 32)):
        results = medians([[*program, mode, str(threads), seconds] for program in programs])
        measure = "ns for one uncontended pass" if mode == "pass" else f"requests a second, {threads} threads"
        cells = (f"{result:,.{1 if mode == 'pass' else 0}f}" for result in results)
        tables.row(measure, *cells, f"{results[2] / results[1]:.2f}")

    def stall(adds: bool) -> float:
        with background([plain, "pause", "100", "0.2"]) as process:
            assert process.stdout
            process.stdout.readline()
            if adds:
                output([*racewatch(options), "guard", "add", str(process.pid), "--from", report])
            return int(process.stdout.readline()) / 1e6

    tables.heading("The longest stall of one busy thread among 99 that sleep", "while", "median, ms", "worst, ms")
    for what, adds in (("nothing happens", False), ("a guard is added", True)):
        stalls = [stall(adds) for _ in range(RUNS)]
        tables.row(what, f"{statistics.median(stalls):.2f}", f"{max(stalls):.2f}")


def requests_served(port: int) -> int:
    with socket.create_connection((servers.LOOPBACK, port)) as connection:
        connection.sendall(b"stats\r\nquit\r\n")
        return sum(map(int, re.findall(r"STAT cmd_[gs]et (\d+)", connection.makefile().read())))


def memcached(options: Options) -> None:
    """Guards the counter of bytes written, wherever it is updated. Its offset shows after the `sendmsg` for UDP."""
    binary = Path("/usr/bin/memcached")
    code = output(["objdump", "-d", "--no-show-raw-insn", binary])
    offset = re.search(r"call[^\n]*<sendmsg@plt>.*?\tadd +%r\w+,(\w+)\(%\w+\)\n", code, re.DOTALL)
    if not offset:
        raise Failure(f"{binary} has no update of a counter after `sendmsg`")
    updates = re.findall(rf"(\w+):\tadd +%r\w+,{offset[1]}\(%\w+\)\n", code)
    report = write_report(options, binary, [(update, update) for update in updates])
    client = build_load("memcached_client", options.scratch)
    with servers.memcached(binary) as (server, port):
        passes: list[int] = []

        def guard(verb: str, *arguments: str | Path) -> str:
            return output([*racewatch(options), "guard", verb, str(server.pid), *arguments])

        def plain() -> int:
            before = requests_served(port)
            output([client, str(port), str(options.slice_seconds)])
            return requests_served(port) - before

        def guarded() -> int:
            guard("add", "--from", report)
            served = plain()
            passes.extend(status["passes"] for status in json.loads(guard("list", "--format", "json")))
            guard("lift")
            return served

        served = slices.alternate(plain, guarded, options.pairs)

    columns = ("unguarded", "guarded", "change ± standard error", "pairs", "passes a request")
    tables.heading("memcached's requests a second, with a guard on the path of every reply", *columns)
    rates = (f"{statistics.median(counts) / options.slice_seconds:,.0f}" for counts in served)
    tables.row(*rates, slices.change(*served), str(options.pairs), f"{sum(passes) / sum(served[1]):.2f}")


def run(options: Options) -> None:
    deposits(options)
    memcached(options)
