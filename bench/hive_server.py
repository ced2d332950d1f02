"""Runs a hive, and a PostgreSQL server for it."""

import re
import shutil
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory, mkdtemp
from urllib.parse import quote

from . import Failure, daemon
from .options import Options
from .processes import background, output

AS_NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]


@dataclass(frozen=True)
class Hive:
    process: "Popen[str]"
    port: int


@contextmanager
def serve(options: Options, folder: Path, database: str, port: int = 0) -> Iterator[Hive]:
    """The tokens are `host` and `operator`, in files of those names. The hive gets SIGKILL at the end."""
    command: list[str | Path] = [options.binary, "hive", "serve", "--database", database]
    command += ["--listen", f"127.0.0.1:{port}"]
    for role in "host", "operator":
        (folder / role).write_text(role)
        command += [f"--{role}-token-file", folder / role]
    log = Path(mkdtemp(dir=folder)) / "log"
    with log.open("w") as stderr, background(command, stderr) as process:
        daemon.until(f"the hive logs its address in {log}", lambda: " version=" in log.read_text())
        yield Hive(process, int(re.findall(r"address=127.0.0.1:(\d+)", log.read_text())[0]))


class Postgres:
    """With its default settings, so every commit waits for the disk."""

    def __init__(self, folder: Path) -> None:
        initdb = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
        if initdb is None:
            raise Failure("PostgreSQL is not installed; run `make deps`")
        shutil.chown(folder, 65534)
        output([*AS_NOBODY, initdb, "-D", "data", "-U", "hive", "-A", "trust", "--no-sync", "--no-locale"], folder)
        self.folder, self.program = folder, initdb.with_name("postgres")
        self.url = f"postgres://hive@{quote(str(folder), safe='')}/postgres"
        self.start()

    def start(self) -> None:
        log = self.folder / "log"
        command: list[str | Path] = [*AS_NOBODY, self.program, "-D", "data", "-h", "", "-k", self.folder]
        with log.open("w") as stderr:
            self.process = Popen(command, cwd=self.folder, stderr=stderr)
        daemon.until(f"PostgreSQL says that it is ready in {log}", lambda: "ready to accept" in log.read_text(), 0.05)

    def crash(self) -> None:
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()


@contextmanager
def postgres() -> Iterator[Postgres]:
    with TemporaryDirectory(prefix="racewatch-postgres-") as folder:
        server = Postgres(Path(folder))
        try:
            yield server
        finally:
            server.crash()
