"""Debian's own programs under load. Servers listen on loopback, and keep their files in a folder of their own."""

import random
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from . import Failure
from .options import Options
from .processes import output
from .servers import await_listener, free_port

SYSBENCH = "sysbench oltp_read_write --mysql-socket={folder}/socket --mysql-db=mysql --table-size=20000"


@dataclass(frozen=True)
class Workload:
    """Commands are words with fields in braces. `{amount}` is `pace` times the seconds that the work should take."""

    name: str
    work: str
    pace: float
    server: str = ""
    before_server: str = ""
    before_work: str = ""
    is_timeable: bool = True  # its time is that of its work, and not of spinning threads or the disk


WORKLOADS = [
    Workload("pigz", "pigz -p 4 -c {texts}", 2),
    Workload("pbzip2", "pbzip2 -p4 -c {texts}", 1.3),
    Workload("zstd", "zstd -q -T4 -9 -c {texts}", 3),
    Workload(
        "db_bench",
        "db_bench --db={folder} --benchmarks=readrandomwriterandom --threads=4 --num=200000 --reads={amount} --seed=1",
        80_000,
    ),
    Workload(
        "memcached",
        "memcaslap -s 127.0.0.1:{port} -T 1 -c 32 -x {amount}",
        120_000,
        server="memcached -l 127.0.0.1 -p {port} -t 4 -m 512 -u nobody",
    ),
    Workload(
        "redis-server",
        "redis-benchmark -h 127.0.0.1 -p {port} -q -c 50 -r 100000 -n {amount} set key:__rand_int__ value",
        5000,
        server="redis-server --bind 127.0.0.1 --port {port} --dir {folder} --io-threads 3 --io-threads-do-reads yes",
        is_timeable=False,
    ),
    Workload(
        "mariadbd",
        SYSBENCH + " --mysql-user=root --threads=8 --time=0 --events={amount} run",
        1000,
        server="mariadbd --no-defaults --user=root --datadir={folder}/data --socket={folder}/socket "
        "--bind-address=127.0.0.1 --port={port} --innodb-flush-log-at-trx-commit=2",
        before_server="mariadb-install-db --no-defaults --user=root --datadir={folder}/data",
        before_work=SYSBENCH + " --mysql-user=root prepare",
        is_timeable=False,
    ),
]


@dataclass(frozen=True)
class Running:
    """The target is the server or, where there is none, the worker."""

    target: "subprocess.Popen[bytes]"
    worker: "subprocess.Popen[bytes]"


def choose(options: Options) -> list[Workload]:
    chosen = [each for each in WORKLOADS if any(fnmatch(each.name, pattern) for pattern in options.patterns)]
    for program in (command.split()[0] for each in chosen for command in (each.work, each.server) if command):
        if not shutil.which(program):
            raise Failure(f"there is no {program}; run `deploy/install-deps.sh bench`")
    return chosen


def text(options: Options) -> Path:
    """About 20 MB that compress as prose does."""
    if not (path := options.scratch / "text").exists():
        chance = random.Random(7)
        words = [chance.randbytes(chance.randint(1, 5)).hex() for _ in range(30_000)]
        path.write_text(" ".join(words[int(30_000 ** chance.random()) - 1] for _ in range(3_000_000)))
    return path


@contextmanager
def start(workload: Workload, options: Options, seconds: float) -> Iterator[Running]:
    with ExitStack() as stack:
        folder, port = stack.enter_context(TemporaryDirectory(dir=options.scratch)), free_port()
        amount = round(workload.pace * seconds)

        def words(command: str) -> list[str]:
            listed = command.replace("{texts}", "{text} " * amount if "{texts}" in command else "").split()
            return [word.format(folder=folder, port=port, amount=amount, text=text(options)) for word in listed]

        def launch(command: str) -> "subprocess.Popen[bytes]":
            quiet = subprocess.DEVNULL
            process = stack.enter_context(subprocess.Popen(words(command), stdout=quiet, stderr=quiet))
            stack.callback(process.kill)
            return process

        if workload.before_server:
            output(words(workload.before_server))
        server = launch(workload.server) if workload.server else None
        if server:
            await_listener(workload.name, port)
        if workload.before_work:
            output(words(workload.before_work))
        worker = launch(workload.work)
        yield Running(server or worker, worker)
