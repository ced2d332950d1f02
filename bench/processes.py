"""Running commands so that none outlives its measurement."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from . import CHECKOUT, Failure

Command = Sequence[str | Path]


def output(command: Command, folder: Path | None = None) -> str:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode != 0:
        raise Failure(f"`{' '.join(map(str, command))}` exited with {done.returncode}:\n{done.stderr}")
    return done.stdout


@contextmanager
def background(command: Command, stderr: IO[str] | None = None) -> Iterator["subprocess.Popen[str]"]:
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=stderr, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def build_load(name: str, folder: Path) -> Path:
    """Compile one of the C programs in bench/loads."""
    output(["gcc", "-O2", "-g", "-pthread", CHECKOUT / f"bench/loads/{name}.c", "-o", folder / name])
    return folder / name
