"""Simulated hosts that report each minute to two replicas on PostgreSQL, through a replica's death and a crash.

Each dispatch has a connection of its own, and its time counts from when it was due. A host tells of a finding only
until a replica has acknowledged it, so whatever the hive loses or doubles shows in the totals at the end.
"""

import asyncio
import json
import random
import time
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from . import CHECKOUT, Failure, daemon, tables
from .hive_server import postgres, serve
from .options import Options
from .processes import output

HOSTS = 10_000
MINUTE = 60
PHASES = "all hosts are new", "steady", "a replica is killed, and the database crashes"
SERVICES = 20
LIBRARIES = 8
BUGS_OF_A_SERVICE = 10
PAIRS_OF_A_BUILD = 2000
EVIDENCE = json.loads((CHECKOUT / "monitor/report/tests/fixtures/report.json").read_text())["findings"][0]
COVERAGE = {"watches": 18_000, "cost_percent": 0.7, "budget_percent": 1.0, "duration_ms": 600_000, "candidates": 2000}


@dataclass
class Host:
    number: int
    began: int
    stamp: int = 0
    previous: int = 0
    mutes: str = ""
    cursor: int = 0
    counts: Counter[str] = field(default_factory=Counter)
    undelivered: set[str] = field(default_factory=set)
    wanted: set[str] = field(default_factory=set)

    @property
    def build(self) -> str:
        return f"{self.number % SERVICES:040x}"

    def dispatch(self, chance: random.Random) -> bytes:
        service, own = f"s{self.number % SERVICES}", {"module": "service", "id": self.build}
        builds = [own, *({"module": f"lib{n}.so", "id": f"{0xF00 + n:040x}"} for n in range(LIBRARIES))]
        times = {"first_seen": self.began, "last_seen": int(time.time())}
        summary = {"kind": "data-race", "verdict": "confirmed", "builds": [own], "is_withdrawn": False, **times}
        findings = [
            {"service": service, "id": bug, "summary": {**summary, "count": self.counts[bug]}}
            | ({"evidence": {**EVIDENCE, "id": bug}} if bug in self.wanted else {})
            for bug in self.undelivered
        ]
        pairs = chance.sample(range(PAIRS_OF_A_BUILD), 20)
        notes = [[0x1000 + 16 * pair, 0x1000 + 16 * pair, "ordered", chance.randrange(64)] for pair in pairs]
        pages: dict[str, Any] = {build["id"]: {"cursor": 0, "notes": []} for build in builds}
        pages[self.build] = {"cursor": self.cursor, "notes": notes}
        self.stamp += 1
        presence = {"name": service, "builds": builds, "is_watching": True, "coverage": COVERAGE}
        head = {"host": f"host-{self.number}", "stamp": self.stamp, "previous": self.previous, "interval": MINUTE}
        news = {"services": [presence], "findings": findings, "builds": pages, "mutes": self.mutes}
        return json.dumps(head | news).encode()

    def answered(self, answer: dict[str, Any]) -> None:
        self.previous = self.stamp
        self.undelivered = self.wanted = {key["id"] for key in answer["wanted"]}
        self.mutes = (answer["mutes"] or {"version": self.mutes})["version"]
        self.cursor = answer["builds"].get(self.build, {"cursor": self.cursor})["cursor"]


async def request(port: int, route: str, token: str, body: bytes = b"") -> bytes | None:
    try:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        asking = f"{route} HTTP/1.0\r\nAuthorization: Bearer {token}\r\nContent-Length: {len(body)}\r\n\r\n"
        writer.write(asking.encode() + body)
        answer = await reader.read()
        writer.close()
    except OSError:
        return None
    head, _, content = answer.partition(b"\r\n\r\n")
    is_whole = f"content-length: {len(content)}\r\n".encode() in head + b"\r\n"
    return content if head[9:12] == b"200" and is_whole else None


def as_operator(port: int, folder: Path) -> list[str]:
    return ["--hive", f"http://127.0.0.1:{port}", "--token-file", str(folder / "operator")]


class Fleet:
    def __init__(self, ports: list[int]) -> None:
        self.ports, self.chance = ports, random.Random(1)
        self.hosts = [Host(number, int(time.time())) for number in range(HOSTS)]
        self.times: list[list[float]] = [[] for _ in PHASES]
        self.failures, self.repeats = [0] * len(PHASES), 0

    async def report(self, host: Host, phase: int, due: float) -> None:
        for bug in self.chance.sample(range(BUGS_OF_A_SERVICE), 2):
            name = f"{host.number % SERVICES:06x}{bug:06x}"
            host.counts[name] += self.chance.randint(1, 9)
            host.undelivered.add(name)
        while host.undelivered:
            port = self.chance.choice(self.ports)
            answer = await request(port, "PUT /v1/reports", "host", host.dispatch(self.chance))
            if answer is None:
                self.failures[phase] += 1
                await asyncio.sleep(self.chance.uniform(1, 4))
            else:
                self.times[phase].append(time.monotonic() - due)
                # One answer in a hundred is lost on its way back.
                if self.chance.randrange(100):
                    host.answered(json.loads(answer))
                else:
                    self.repeats += 1
            due = time.monotonic()

    async def run(self) -> None:
        began = time.monotonic()
        async with asyncio.TaskGroup() as tasks:
            latest: dict[int, asyncio.Task[None]] = {}
            for turn in range(HOSTS * len(PHASES)):
                due, number = began + turn * MINUTE / HOSTS, turn % HOSTS
                await asyncio.sleep(due - time.monotonic())
                if number in latest:
                    await latest[number]
                latest[number] = tasks.create_task(self.report(self.hosts[number], turn // HOSTS, due))
                # Prometheus scrapes each replica every 15 s.
                if turn % (HOSTS // 8) == 0:
                    tasks.create_task(request(self.ports[turn // (HOSTS // 8) % 2], "GET /metrics", "operator"))


def load(options: Options) -> None:
    folder = Path(mkdtemp(dir=options.scratch))
    with postgres() as database, ExitStack() as running:
        hives = [running.enter_context(serve(options, folder, database.url)) for _ in range(2)]
        fleet = Fleet([hive.port for hive in hives])

        def make_trouble() -> None:
            time.sleep(2 * MINUTE + 5)
            hives[1].process.kill()
            time.sleep(10)
            running.enter_context(serve(options, folder, database.url, hives[1].port))
            time.sleep(10)
            database.crash()
            time.sleep(5)
            database.start()

        async def both() -> None:
            await asyncio.gather(fleet.run(), asyncio.to_thread(make_trouble))

        asyncio.run(both())
        title = f"{HOSTS:,} hosts, each once a minute"
        tables.heading(title, "minute", "answered", "failed", "median", "p99", "slowest")
        for phase, times, failures in zip(PHASES, fleet.times, fleet.failures):
            times.sort()
            spread = (f"{1000 * times[int(part * (len(times) - 1))]:.1f} ms" for part in (0.5, 0.99, 1))
            tables.row(phase, f"{len(times):,}", f"{failures:,}", *spread)

        began, hive = time.monotonic(), as_operator(hives[0].port, folder)
        findings = json.loads(output([options.binary, "findings", "export", *hive]))["findings"]
        took = time.monotonic() - began
        counts, hosts = Counter[str](), Counter(bug for host in fleet.hosts for bug in host.counts)
        for host in fleet.hosts:
            counts.update(host.counts)
        stored = {finding["id"]: (finding["count"], finding["hosts"]) for finding in findings}
        wrong = sum(stored.get(bug) != (counts[bug], hosts[bug]) for bug in {*stored, *counts})
        columns = "findings", "occurrences sent", "stored", "answers dropped", "wrong count or hosts"
        tables.heading("Afterwards", *columns, "export", "a replica")
        cpu = daemon.cpu_seconds(hives[0].process.pid) / (MINUTE * len(PHASES))
        replica = f"{daemon.megabytes(hives[0].process.pid, 'Rss'):.0f} MB, {cpu:.0%} of a core"
        totals = len(stored), counts.total(), sum(count for count, _ in stored.values()), fleet.repeats, wrong
        tables.row(*(f"{number:,}" for number in totals), f"{1000 * took:.0f} ms", replica)


def views(options: Options) -> None:
    """On SQLite, with each finding seen by one host."""
    folder = Path(mkdtemp(dir=options.scratch))
    tables.heading("Reading a hive", "findings", "`list`", "`show`", "the page", "`/metrics`")
    with serve(options, folder, str(folder / "hive.db")) as hive:

        def timed(what: str) -> str:
            began = time.monotonic()
            if not what.startswith("/"):
                output([options.binary, *what.split(), *as_operator(hive.port, folder)])
            elif asyncio.run(request(hive.port, f"GET {what}", "operator")) is None:
                raise Failure(f"the hive refused {what}")
            return f"{1000 * (time.monotonic() - began):.0f} ms"

        for number in range(1000):
            host = Host(number, int(time.time()))
            host.undelivered = host.wanted = {f"{10 * number + bug:012x}" for bug in range(10)}
            asyncio.run(request(hive.port, "PUT /v1/reports", "host", host.dispatch(random.Random(number))))
            if number in (0, 999):
                stored = json.loads(output([options.binary, "findings", "export", *as_operator(hive.port, folder)]))
                times = map(timed, ["findings list", f"findings show {0:012x}", "/", "/metrics"])
                tables.row(f"{len(stored['findings']):,}", *times)
        megabytes = options.binary.stat().st_size / 1e6
        print(f"\nUploading racewatch itself, {megabytes:.0f} MB:", timed(f"hive upload {options.binary}"))
