"""memcached's p99 latency on loopback, watched against unwatched."""

import socket
import time

from . import Failure, slices, tables
from .options import Options
from .processes import background, build_load

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


def await_listener(port: int) -> None:
    for _ in range(100):
        time.sleep(0.05)
        with socket.socket() as probe:
            if probe.connect_ex((LOOPBACK, port)) == 0:
                return
    raise Failure(f"memcached did not listen on port {port} within 5 s")


def run(options: Options) -> None:
    client = build_load("memcached_client", options.scratch)
    port = free_port()
    with background(["memcached", "-l", LOOPBACK, "-p", str(port), "-t", "4", "-u", "nobody"]) as server:
        await_listener(port)
        tables.heading("memcached under four closed-loop connections", "measure", *slices.HEADINGS)
        tables.row("p99 latency, ns", *slices.compare([client, str(port)], server.pid, options))
