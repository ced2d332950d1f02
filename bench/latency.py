"""memcached's p99 latency on loopback, watched against unwatched."""

from . import servers, slices, tables
from .options import Options
from .processes import build_load


def run(options: Options) -> None:
    client = build_load("memcached_client", options.scratch)
    with servers.memcached() as (server, port):
        tables.heading("memcached under four closed-loop connections", "measure", *slices.HEADINGS)
        tables.row("p99 latency, ns", *slices.compare([client, str(port)], server.pid, options))
