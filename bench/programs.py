"""Building and running programs that follow the conventions of tests/programs/README.md."""

import fnmatch
import hashlib
import re
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from . import Failure
from .options import Options
from .processes import Command, background, output

# Each kind of buggy program, and the kinds of finding that name its bug.
MEMORY_BUGS = {
    "race": {"data-race", "atomicity-violation", "order-violation"},
    "atomicity": {"atomicity-violation"},
    "order": {"order-violation"},
}
LOCK_BUGS = {"deadlock": {"deadlock"}, "lock-order": {"lock-order-inversion"}, "lost-wakeup": {"lost-wakeup"}}
NAMES = MEMORY_BUGS | LOCK_BUGS
BUGGY = set(NAMES)
CORRECT = {"clean", "benign"}
COMPILERS = {
    ".c": "gcc -O2 -g -pthread",
    ".cpp": "g++ -std=c++17 -O2 -g -pthread",
    ".rs": "rustc -O -g --edition 2021",
    ".go": "go build",
}

Place = tuple[str, int]  # a file's base name, and a line


@dataclass(frozen=True)
class Program:
    source: Path

    @property
    def name(self) -> str:
        return self.source.stem

    @property
    def compiled_name(self) -> str:
        return f"service{self.source.suffix}"

    def header(self, key: str) -> str:
        found = re.search(rf"^// {key}:(.*)", self.source.read_text("utf-8-sig"), re.MULTILINE)
        return found[1].strip() if found else ""

    @property
    def kind(self) -> str:
        return self.header("kind")

    @property
    def buggy(self) -> bool:
        return self.kind in BUGGY

    def sources(self) -> dict[str, Path]:
        """The program and the plug-ins that it loads, by the name under which each is compiled."""
        text = self.source.read_text()
        plugins = {path.name: path for path in self.source.parent.glob("plugins/*.c") if f"{path.stem}.so" in text}
        return {self.compiled_name: self.source, **plugins}

    def marks(self) -> set[Place]:
        return {
            (name, number)
            for name, path in self.sources().items()
            for number, line in enumerate(path.read_text().splitlines(), 1)
            if "BUG" in line
        }

    def build(self, scratch: Path, flag: str = "") -> Path:
        """As on a server, the binary has no telling name and its source is gone."""
        folder = scratch / hashlib.sha256(f"{self.source}{flag}".encode()).hexdigest()[:12]
        if not folder.exists():
            folder.mkdir()
            rigs = (path for pattern in ("*.h", "rig.rs") for path in self.source.parent.glob(pattern))
            inputs = {**self.sources(), **{path.name: path for path in rigs}}
            for name, path in inputs.items():
                shutil.copy(path, folder / name)
            for name in self.sources().keys() - {self.compiled_name}:
                shared = f"{COMPILERS['.c']} {flag} -shared -fPIC".split()
                output([*shared, name, "-o", Path(name).with_suffix(".so")], folder)
            compiler = f"{COMPILERS[self.source.suffix]} {flag}".split()
            output([*compiler, "-o", "service", self.compiled_name, *self.header("link").split()], folder)
            for name in inputs:
                (folder / name).unlink()
        return folder / "service"


def choose(options: Options, kinds: set[str]) -> list[Program]:
    everything = (Program(path) for path in sorted(options.programs.iterdir()) if path.suffix in COMPILERS)
    named = (each for each in everything if any(fnmatch.fnmatch(each.name, glob) for glob in options.patterns))
    chosen = [program for program in named if program.kind in kinds]
    if not chosen:
        raise Failure(f"no program of kind {', '.join(sorted(kinds))} in {options.programs} matches {options.patterns}")
    return chosen


@dataclass(frozen=True)
class Tally:
    ops: int
    failures: int
    seconds: float

    @property
    def rate(self) -> float:
        return self.ops / self.seconds


class Service:
    """A program that has said `ready`."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process
        if process.stdout is None or process.stdout.readline() != "ready\n":
            raise Failure(f"{process.args!r} did not print `ready`")
        self.began = time.monotonic()

    def age(self) -> float:
        return time.monotonic() - self.began

    def stop(self) -> Tally:
        seconds = self.age()
        self.process.terminate()
        try:
            last_words, _ = self.process.communicate(timeout=60)
        except subprocess.TimeoutExpired:
            raise Failure(f"{self.process.args!r} hung") from None
        counts = re.search(r"ops=(\d+) failures=(\d+)", last_words)
        if not counts:
            raise Failure(f"{self.process.args!r} crashed with status {self.process.returncode}")
        return Tally(int(counts[1]), int(counts[2]), seconds)


@contextmanager
def serving(command: Command, options: Options, stderr: IO[str] | None = None) -> Iterator[Service]:
    lifetime = options.seconds + options.rate_seconds + 120
    threads = [str(options.threads)] if options.threads else []
    with background([*command, str(lifetime), *threads], stderr) as process:
        yield Service(process)


def unwatched(program: Program, options: Options) -> Tally:
    with serving([program.build(options.scratch)], options) as service:
        time.sleep(options.rate_seconds)
        return service.stop()
