"""Servers on loopback."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import Failure
from .processes import background

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def await_listener(name: str, port: int) -> None:
    for _ in range(400):
        time.sleep(0.05)
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
    raise Failure(f"{name} did not listen on port {port} within 20 s")


@contextmanager
def memcached(binary: str | Path = "memcached") -> Iterator[tuple["subprocess.Popen[str]", int]]:
    """The server, once it listens, and its port."""
    port = free_port()
    with background([binary, "-l", LOOPBACK, "-p", str(port), "-t", "4", "-u", "nobody"]) as server:
        await_listener("memcached", port)
        yield server, port
